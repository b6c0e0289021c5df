# SPDX-License-Identifier: GPL-2.0
"""make apply, quilt, patch and the release, on those files of each kernel that the series needs."""

import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from harness import apply, dist, host, source
from harness.host import ROOT
from harness.postings import HALVES, POSTINGS, posting_of
from harness.settings import bases
from harness.source import git

from .support import SETTINGS, on_base, on_every_base


def contents(folder):
    """Return the files, without the state of git and quilt."""
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {p: (folder / p).read_bytes() for p in paths if p.parts[0] not in (".git", ".pc")}


class UsersTree(unittest.TestCase):
    settings = SETTINGS

    @property
    def patches(self):
        return source.patches(self.settings.patch_dir)

    def setUp(self):
        folder = tempfile.TemporaryDirectory(prefix="with space ")
        self.addCleanup(folder.cleanup)
        self.tmp = Path(folder.name).resolve()

    def unpack(self, commit=None, checkout=False):
        tree, commit = Path(tempfile.mkdtemp(dir=self.tmp)), commit or source.stock(self.settings)
        names = [
            "Makefile",
            "Kbuild",
            "include/trace/events/irq.h",
            "include/asm-generic/bug.h",
            *source.touched(self.patches),
        ]
        present = source.stored(self.settings, "ls-tree", "--name-only", commit, *names).split()
        source.stored(self.settings, "archive", "-o", self.tmp / "tar", commit, *present)
        host.run("tar", "-xf", self.tmp / "tar", "-C", tree)
        return self.commit_all(tree) if checkout else tree

    def commit_all(self, tree):
        git(tree, "init", "-q")
        git(tree, "add", "--all")
        git(tree, "commit", "-qm", "Mine")
        return tree

    def make(self, *args, root=ROOT):
        """Run as a user whom git knows nothing about."""
        env = {"PATH": os.environ["PATH"], "HOME": str(self.tmp), "GIT_CONFIG_NOSYSTEM": "1"}
        (self.tmp / ".gitconfig").write_text("[user]\nuseConfigOnly = true\n")
        command = ["make", "-s", "-C", root, *args]
        return subprocess.run(command, env=env, capture_output=True, text=True)

    def assert_patched(self, tree):
        ours, wanted = contents(tree), contents(self.unpack(source.patched(self.settings)))
        self.assertEqual([p for p in {*ours, *wanted} if ours.get(p) != wanted.get(p)], [])

    def assert_applies(self, tree, *args):
        result = self.make("apply", f"KERNEL={tree}", *args)
        self.assertEqual(result.returncode, 0, result.stderr)
        return result.stderr

    def assert_refused(self, tree, cause, *args):
        def everything():
            return {p: p.is_file() and p.read_bytes() for p in tree.rglob("*")}

        before = everything()
        result = self.make("apply", f"KERNEL={tree}", *args)
        self.assertRegex(result.stderr, f"(?s)error: .*{cause}")
        self.assertNotEqual(result.returncode, 0)
        self.assertTrue(everything() == before, "the tree has changed")


class Apply(UsersTree):
    @on_every_base
    def test_a_checkout_gets_commits(self, settings):
        self.settings = settings
        tree = self.unpack(checkout=True)
        self.assertIn("git has no identity", self.assert_applies(os.path.relpath(tree, ROOT)))
        self.assert_patched(tree)
        self.assertEqual(int(git(tree, "rev-list", "--count", "HEAD")), len(self.patches) + 1)
        self.assert_refused(tree, "the series is already applied")

    @on_every_base
    def test_the_halves_apply_in_either_order(self, settings):
        self.settings = settings
        for first, second in (HALVES, HALVES[::-1]):
            tree = self.unpack()
            self.assert_applies(tree, f"PART={first}")
            self.assert_refused(tree, f"the {first} half is already applied.*PART={second}")
            self.assert_applies(tree, f"PART={second}")
            self.assert_patched(tree)

    def test_the_postings_apply_one_by_one(self):
        tree = self.unpack()
        self.assert_refused(tree, "needs PART=generic first", "PART=arm64")
        for name in POSTINGS:
            self.assert_applies(tree, f"PART={name}")
            self.assert_refused(tree, "already applied", f"PART={name}")
        self.assertIn(b"ARM64_LSE_ONLY", (tree / "arch/arm64/Kconfig").read_bytes())
        self.assertNotIn(b".reloc", (tree / "arch/arm64/include/asm/refcount.h").read_bytes())

    def test_a_version_without_a_series(self):
        self.settings = on_base("7.3")
        tree = self.unpack()
        (tree / "Makefile").write_text("VERSION = 7\nPATCHLEVEL = 2\nSUBLEVEL = 1\n")
        self.assert_refused(tree, "BASE=7.3 tries the nearest")
        kconfig = tree / "lib/Kconfig"
        kconfig.write_text(kconfig.read_text().replace("select GENERIC_PCI_IOMAP", "select OTHER"))
        self.assertIn("UNTESTED", self.assert_applies(tree, "BASE=7.3"))
        self.assertIn("REFCOUNT_TRAP", kconfig.read_text())

    def test_a_release_that_is_too_old(self):
        self.settings = on_base("6.12")
        tree = self.unpack()
        (tree / "Makefile").write_text("VERSION = 6\nPATCHLEVEL = 12\nSUBLEVEL = 85\n")
        (tree / "arch/arm64/kernel/debug-monitors.c").write_text("older\n")
        self.assert_refused(tree, "lacks arm64's static brk dispatch; use 6.12.94")

    def test_an_earlier_release_of_the_series(self):
        tree = self.unpack()
        (tree / "lib/refcount.c").write_text("static const char * const refcount_messages[];\n")
        self.assert_refused(tree, "has an earlier release of the series")

    def test_a_worktree_with_an_identity(self):
        main, tree = self.unpack(checkout=True), self.tmp / "work tree"
        git(main, "config", "user.name", "Tester")
        git(main, "config", "user.email", "tester@example.com")
        git(main, "worktree", "add", "-q", "--detach", tree)
        self.assert_applies(tree)
        self.assert_patched(tree)
        self.assertEqual(git(tree, "log", "-1", "--format=%cn"), "Tester")
        self.assertEqual(git(main, "rev-list", "--count", "HEAD"), "1")

    def test_a_tarball_inside_another_repository(self):
        tree = self.unpack()
        outer = contents(self.commit_all(self.tmp) / ".git")
        self.assert_applies(tree)
        self.assert_patched(tree)
        self.assertTrue(contents(self.tmp / ".git") == outer)

    def test_a_checkout_that_converts_line_ends(self):
        tree = self.unpack(checkout=True)
        git(tree, "config", "core.autocrlf", "true")
        shutil.rmtree(tree / "lib")
        git(tree, "checkout", "lib")
        self.assert_applies(tree)
        self.assertIn(b"lockref_retries", (tree / "lib/lockref.c").read_bytes())

    def test_a_dirty_tree(self):
        tree = self.unpack(checkout=True)
        (tree / "Kbuild").write_text("mine\n")
        self.assert_refused(tree, "uncommitted changes.*Kbuild")
        (tree / ".git/index.lock").touch()
        self.assert_refused(tree, "index.lock exists")
        (tree / ".git/rebase-merge").mkdir()
        self.assert_refused(tree, "in the middle of")

    def test_a_late_conflict(self):
        tree = self.unpack()
        (tree / "kernel/locking/lock_events_list.h").write_text("mine\n")
        self.assert_refused(tree, "Count-retries.* conflicts with.*lock_events_list.h")
        self.assert_refused(self.commit_all(tree), "conflicts with")

    def test_a_git_am_that_stops_halfway(self):
        tree = self.unpack(checkout=True)
        hook = tree / ".git/hooks/applypatch-msg"
        host.write_if_changed(hook, b'#!/bin/sh\n! grep lockref: "$1" || ! rm lib/lockref.c\n')
        hook.chmod(0o755)
        before = contents(tree), git(tree, "status"), git(tree, "log")
        self.assertIn("was undone", self.make("apply", f"KERNEL={tree}").stderr)
        self.assertTrue((contents(tree), git(tree, "status"), git(tree, "log")) == before)

    def test_bad_arguments(self):
        tree = self.unpack()
        other = next(base for base in bases() if base != SETTINGS.base)
        self.assert_refused(tree, "PART=both is not one of", "PART=both")
        self.assert_refused(tree, f"contradicts BASE={other}", f"BASE={other}")
        self.assert_refused(tree / "lib", "not a Linux source tree")
        self.assert_refused(tree / "nowhere", "does not exist")
        (tree / "Makefile").write_text("VERSION = 6\nPATCHLEVEL = 1\nSUBLEVEL = 8\n")
        newer = "".join(f"{base}.y, " for base in bases()[:-3])
        self.assert_refused(
            tree, f"is Linux 6.1.8; there is a series for {newer}7.3.y, 6.18.y, 6.12.y. BASE=6.12"
        )
        self.assertIn("name the tree", self.make("apply").stderr)


class OtherTools(UsersTree):
    @on_every_base
    def test_quilt_and_patch_without_fuzz(self, settings):
        self.settings = settings
        host.need("quilt", "patch")
        tree, env = self.unpack(), {"QUILT_PATCHES": str(settings.patch_dir)}
        host.run("quilt", "--quiltrc=-", "push", "-a", "--fuzz=0", cwd=tree, env=env)
        self.assert_patched(tree)
        tree = self.unpack()
        for patch in self.patches:
            host.run("patch", "-p1", "-F0", "--no-backup-if-mismatch", "-i", patch, cwd=tree)
        self.assert_patched(tree)


class Release(UsersTree):
    def release(self, name, root=ROOT):
        result = self.make("dist", f"OUT={self.tmp / name}", root=root)
        self.assertEqual(result.returncode, 0, result.stderr)
        return self.tmp / name

    @on_every_base
    def test_the_mbox_applies(self, settings):
        self.settings = settings
        tree = self.unpack(checkout=True)
        git(tree, "am", "-q", self.release("dist") / f"{dist.NAME}-{settings.base}.mbox")
        self.assert_patched(tree)

    def test_a_postings_mbox_has_its_patches(self):
        out, patches = self.release("dist"), source.patches(ROOT / "patches" / bases()[0])
        for name in POSTINGS:
            mails = (out / f"{dist.NAME}-{name}.mbox").read_text().count("\nSubject: [PATCH]")
            self.assertEqual(mails, [*map(posting_of, patches)].count(name))

    def test_the_tarball_is_whole_and_makes_itself(self):
        first, copy = self.release("first"), self.tmp / dist.NAME
        shutil.unpack_archive(first / f"{dist.NAME}.tar.gz", self.tmp)
        if (ROOT / ".git").exists():
            for name in apply.users_git(ROOT, "ls-files").splitlines():
                self.assertEqual((copy / name).read_bytes(), (ROOT / name).read_bytes(), name)
                self.assertEqual((copy / name).is_symlink(), (ROOT / name).is_symlink(), name)
        self.assertEqual(len(contents(first)), len(bases()) + len(POSTINGS) + 1)
        self.assertTrue(contents(self.release("second", root=copy)) == contents(first))
