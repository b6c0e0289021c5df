# SPDX-License-Identifier: GPL-2.0
"""The linters for the harness. checkpatch is part of 'make test'."""

import sys
import unittest

from harness import host
from harness.host import ROOT
from harness.kernel import source

from .helpers.common import SETTINGS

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

    def test_the_kernels_scripts(self):
        with host.scratch(SETTINGS.cache, "lint") as work:
            source.git(work, "init", "-q")
            source.git(work, "apply", *SETTINGS.patch_dir.glob("*-scripts-Add-*"))
            script = work / "scripts/refcount_blame.py"
            ruff = ("--config", ROOT / "pyproject.toml", "--target-version=py39", script)
            self.assertIn("All checks passed", linter("ruff", "check", *ruff))
            self.assertIn("already formatted", linter("ruff", "format", "--check", *ruff))
            self.assertIn("Success", linter("mypy", script))
            host.need("shellcheck")
            self.assertEqual(host.run("shellcheck", work / "scripts/refcount_repeat.sh"), "")

    def test_shellcheck(self):
        host.need("shellcheck")
        scripts = ROOT / ".ci/run", *(ROOT / "guest/rootfs").iterdir()
        self.assertEqual(host.run("shellcheck", *scripts), "")
