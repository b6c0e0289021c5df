# SPDX-License-Identifier: GPL-2.0
"""The linters for the harness. checkpatch is part of 'make test'."""

import sys
import unittest

from harness import host
from harness.host import ROOT

from .support import SETTINGS

LINTERS = ("ruff==0.14.0", "mypy==1.18.2")


def linter(name, *args):
    venv = SETTINGS.cache / "-".join(LINTERS).replace("==", "-")
    if not (venv / "ready").exists():
        host.say(f"installing {' '.join(LINTERS)} in {venv}")
        try:
            host.run(sys.executable, "-c", "import ensurepip")
        except host.Error:
            host.install("python3-venv")
        host.run(sys.executable, "-m", "venv", "--clear", venv)
        host.run(venv / "bin/pip", "install", *LINTERS)
        (venv / "ready").touch()
    return host.run(venv / "bin" / name, *args, cwd=ROOT)


class Lint(unittest.TestCase):
    def test_ruff(self):
        self.assertIn("All checks passed", linter("ruff", "check", "harness", "tests"))
        self.assertIn("already formatted", linter("ruff", "format", "--check", "harness", "tests"))

    def test_mypy(self):
        self.assertIn("Success", linter("mypy", "harness"))

    def test_shellcheck(self):
        host.need("shellcheck")
        self.assertEqual(
            host.run("shellcheck", ".ci/run", "guest/init", "guest/comm", cwd=ROOT), ""
        )
