# SPDX-License-Identifier: GPL-2.0
name: hwbench
on: [push, workflow_dispatch]
permissions:
  contents: read
jobs:
  hwbench:
    runs-on: ubuntu-24.04-arm
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - run: make hwbench OUT=out
      - name: Time the operations
        shell: bash
        run: |
          {
            echo '```'
            out/refcount-bench
            echo '```'
          } | tee -a "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v6
        with:
          name: refcount-bench
          path: out/refcount-bench
