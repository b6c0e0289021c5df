# SPDX-License-Identifier: GPL-2.0
"""Tests that work on folders of their own."""

import contextlib
import functools
import io
import os
import subprocess
import tempfile
import unittest
from dataclasses import replace
from pathlib import Path

from harness import host
from harness.host import ROOT
from harness.kernel import source
from harness.kernel.source import git
from harness.settings import Settings

from .common import SETTINGS

# The headers keep their folders from going with the series' files.
BESIDE = ("Makefile", "Kbuild", "include/trace/events/irq.h", "include/asm-generic/bug.h")


def contents(folder):
    """Return the files, without the state of git and quilt."""
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {p: (folder / p).read_bytes() for p in paths if p.parts[0] not in (".git", ".pc")}


@functools.cache
def archive(settings, commit, names):
    """Return those of the files that a commit has. git reads its whole tree for that."""
    present = source.stored(settings, "ls-tree", "--name-only", commit, *names).split()
    with tempfile.NamedTemporaryFile() as file:
        source.stored(settings, "archive", "-o", file.name, commit, *present)
        return file.read()


class InFolder(unittest.TestCase):
    def setUp(self):
        self.tmp = Path(self.enter(tempfile.TemporaryDirectory(prefix="with space "))).resolve()

    def enter(self, context):
        self.addCleanup(context.__exit__, None, None, None)
        return context.__enter__()


class Sandboxed(InFolder):
    """It has settings of its own, with a cache in its folder, and keeps what the harness says."""

    def setUp(self):
        super().setUp()
        self.settings = Settings(cache=self.tmp / "cache")
        self.said = self.enter(contextlib.redirect_stderr(io.StringIO()))

    def change(self, **fields):
        self.settings = replace(self.settings, **fields)


class UsersTree(InFolder):
    """Its trees have those files of a real kernel that the series needs."""

    settings, root = SETTINGS, ROOT

    @property
    def patches(self):
        return source.patches(self.settings.patch_dir)

    def unpack(self, commit=None, checkout=False, also=()):
        tree, commit = (
            Path(tempfile.mkdtemp(dir=self.tmp)),
            commit or source.mainline(self.settings),
        )
        names = (*BESIDE, *source.touched(self.patches), *also)
        (self.tmp / "tar").write_bytes(archive(self.settings, commit, names))
        host.run("tar", "-xf", self.tmp / "tar", "-C", tree)
        return self.commit_all(tree) if checkout else tree

    def commit_all(self, tree):
        git(tree, "init", "-q")
        git(tree, "add", "--all")
        git(tree, "commit", "-qm", "Mine")
        return tree

    def environment(self):
        """Be a user whom git knows nothing about."""
        (self.tmp / ".gitconfig").write_text("[user]\nuseConfigOnly = true\n")
        return {"PATH": os.environ["PATH"], "HOME": str(self.tmp), "GIT_CONFIG_NOSYSTEM": "1"}

    def make(self, *args, root=None):
        command = ["make", "-s", "-C", root or self.root, *args]
        return subprocess.run(command, env=self.environment(), capture_output=True, text=True)

    def status(self, tree):
        return self.make("status", f"KERNEL={tree}").stdout

    def assert_patched(self, tree):
        ours, wanted = contents(tree), contents(self.unpack(source.patched(self.settings)))
        self.assertEqual([p for p in {*ours, *wanted} if ours.get(p) != wanted.get(p)], [])

    def assert_applies(self, tree, *args, target="apply"):
        result = self.make(target, f"KERNEL={tree}", *args)
        self.assertEqual(result.returncode, 0, result.stderr)
        return result.stderr

    def assert_unapplies(self, tree, first, *args):
        """Without the series and any fixes that it left, the tree is what it was at first."""
        if "left these fixes in" in self.assert_applies(tree, *args, target="unapply"):
            self.assert_applies(tree, *args, "PART=fixes", target="unapply")
        self.assertTrue(contents(tree) == first)

    def assert_refused(self, tree, cause, *args, target="apply"):
        def everything():
            return {p: p.is_file() and p.read_bytes() for p in tree.rglob("*")}

        before = everything()
        result = self.make(target, f"KERNEL={tree}", *args)
        self.assertRegex(result.stderr, f"(?s)error: .*{cause}")
        self.assertNotEqual(result.returncode, 0)
        self.assertTrue(everything() == before, "the tree has changed")
