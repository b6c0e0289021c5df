# SPDX-License-Identifier: GPL-2.0
name: proofs
on:
  schedule:
    - cron: "43 3 * * 1"
  workflow_dispatch:
permissions:
  contents: read
jobs:
  proofs:
    runs-on: ubuntu-24.04
    # herd7 comes from Debian's unstable suite, by way of the machine's own mirror and keys.
    container: debian:12
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        only: [test_ordering, test_mutation]
    steps:
      - run: apt-get update && apt-get install -y bzip2 ca-certificates curl git make
      - uses: actions/checkout@v5
      - name: Install micromamba, for GCC 15
        uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
          micromamba-binary-path: /usr/local/bin/micromamba
      - run: make test-full ONLY=${{ matrix.only }}
