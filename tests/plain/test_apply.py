# SPDX-License-Identifier: GPL-2.0
"""make apply, quilt, patch and the release, on those files of each kernel that the series needs."""

import os
import re
import shutil

from harness import host
from harness.host import ROOT
from harness.kernel import source
from harness.kernel.source import git
from harness.postings import HALVES, PARTS, POSTINGS, posting_of
from harness.series import checkout, dist
from harness.series.survey import release_of
from harness.settings import bases

from ..helpers.common import SETTINGS, on_base, on_every_base
from ..helpers.trees import UsersTree, contents


class Apply(UsersTree):
    def test_the_fast_path_alone_has_the_symbol_that_keeps_its_modules_out_of_mainline(self):
        tree = self.unpack()
        self.assert_applies(tree, "PART=arm64")
        for name in ("include/asm/refcount.h", "kernel/traps.c"):
            self.assertIn(b"arm64_refcount_trap", (tree / "arch/arm64" / name).read_bytes())

    def test_a_tarball_inside_another_repository(self):
        tree = self.unpack()
        outer = contents(self.commit_all(self.tmp) / ".git")
        self.assert_applies(tree)
        self.assert_patched(tree)
        self.assertTrue(contents(self.tmp / ".git") == outer)

    def test_a_dirty_tree(self):
        tree = self.unpack(checkout=True)
        (tree / "Kbuild").write_text("mine\n")
        self.assert_refused(tree, "uncommitted changes.*Kbuild")
        (tree / ".git/index.lock").touch()
        self.assert_refused(tree, "index.lock exists")
        (tree / ".git/rebase-merge").mkdir()
        self.assert_refused(tree, "in the middle of")

    def test_an_untracked_file_in_the_way(self):
        tree = self.unpack(checkout=True)
        (tree / "lib/refcount_stats.c").write_text("mine\n")
        self.assert_refused(tree, "git does not track changes to lib/refcount_stats.c")

    def test_bad_arguments(self):
        tree = self.unpack()
        other = next(base for base in bases() if base != SETTINGS.base)
        self.assert_refused(tree, "PART=both is not one of", "PART=both")
        self.assert_refused(tree, f"contradicts BASE={other}", f"BASE={other}")
        self.assert_refused(tree / "lib", "not a Linux source tree")
        self.assert_refused(tree / "nowhere", "does not exist")
        (tree / "Makefile").write_text("VERSION = 6\nPATCHLEVEL = 1\nSUBLEVEL = 8\n")
        self.assert_refused(tree, "Linux 6.1.8; there is a series for 7.3.y, .*6.12.y. BASE=6.12")
        self.assertIn("name the kernel tree", self.make("apply").stderr)


class SlowApply(UsersTree):
    @on_every_base
    def test_a_checkout_gets_the_commits_that_git_am_makes_of_the_mbox(self):
        tree, theirs = self.unpack(checkout=True), self.unpack(checkout=True)
        self.assertIn("git has no identity", self.assert_applies(os.path.relpath(tree, ROOT)))
        self.assert_patched(tree)
        self.make("dist", f"OUT={self.tmp}")
        git(theirs, "am", "-q", self.tmp / f"{dist.NAME}-{self.settings.base}.mbox")
        form = ("log", "--format=%T %an %ae %ad%n%B")
        self.assertEqual(git(tree, *form), git(theirs, *form))
        self.assert_refused(tree, "the series is already applied")

    @on_every_base
    def test_the_halves_apply_in_either_order(self):
        for first, second in (HALVES, HALVES[::-1]):
            tree = self.unpack()
            self.assert_applies(tree, f"PART={first}")
            self.assertIn("is already applied", self.assert_applies(tree, f"PART={first}"))
            self.assert_applies(tree, f"PART={second}")
            self.assert_patched(tree)

    @on_every_base
    def test_each_part_applies_to_an_unpatched_tree_and_the_rest_after_it(self):
        for name in PARTS if self.settings.base == SETTINGS.base else ("arm64", "core"):
            tree = self.unpack()
            self.assert_applies(tree, f"PART={name}")
            own = source.commit_of(self.settings, name)
            self.assertTrue(contents(tree) == contents(self.unpack(own)), name)
            self.assert_applies(tree, "PART=downstream")
            self.assert_patched(tree)

    def test_a_shared_repository_stays_readable(self):
        tree = self.unpack(checkout=True)
        git(tree, "init", "-q", "--shared=group")
        before = {*(tree / ".git").rglob("*")}
        self.addCleanup(os.umask, os.umask(0o077))
        self.assert_applies(tree)
        new = {*(tree / ".git").rglob("*")} - before
        self.assertGreater(len(new), len(self.patches))
        self.assertEqual([path for path in new if not path.stat().st_mode & 0o040], [])

    def test_a_sparse_partial_clone(self):
        origin, tree = self.unpack(checkout=True), self.tmp / "clone"
        git(origin, "config", "uploadpack.allowFilter", "true")
        git(self.tmp, "clone", "-q", "--filter=blob:none", "--sparse", origin.as_uri(), tree)
        git(tree, "sparse-checkout", "set", "arch", "lib")
        self.assert_applies(tree)
        self.assertIn("with all of release", self.status(tree))
        self.assertFalse((tree / "Documentation").exists())
        git(tree, "sparse-checkout", "disable")
        self.assert_patched(tree)

    def test_a_release_that_is_too_old(self):
        self.settings = on_base("6.12")
        tree = self.unpack()
        (tree / "Makefile").write_text("VERSION = 6\nPATCHLEVEL = 12\nSUBLEVEL = 107\n")
        (tree / "arch/arm64/kernel/debug-monitors.c").write_text("older\n")
        self.assert_refused(tree, "6.12.107 is too old for this series, which needs 6.12.116")

    def test_a_version_without_a_series(self):
        self.settings = on_base("7.3")
        tree = self.unpack()
        (tree / "Makefile").write_text("VERSION = 7\nPATCHLEVEL = 2\nSUBLEVEL = 1\n")
        self.assert_refused(tree, "BASE=7.3 tries the nearest")
        kconfig = tree / "lib/Kconfig"
        kconfig.write_text(kconfig.read_text().replace("select GENERIC_PCI_IOMAP", "select OTHER"))
        self.assertIn("UNTESTED", self.assert_applies(tree, "BASE=7.3"))
        self.assertIn("REFCOUNT_TRAP", kconfig.read_text())

    def test_a_base_that_lacks_parts_says_which(self):
        self.settings = on_base("7.3")
        tree = self.unpack()
        (tree / "Makefile").write_text("VERSION = 7\nPATCHLEVEL = 4\nSUBLEVEL = 0\n")
        lack = "the series for 7.4 lacks these parts: lse-only, ledger"
        self.assert_refused(tree, lack, "PART=ledger")
        self.assertIn(lack, self.assert_applies(tree, "PART=lockref"))

    def test_a_worktree_with_an_identity(self):
        main, tree = self.unpack(checkout=True), self.tmp / "work tree"
        git(main, "config", "user.name", "Tester")
        git(main, "config", "user.email", "tester@example.com")
        git(main, "worktree", "add", "-q", "--detach", tree)
        self.assert_applies(tree)
        self.assert_patched(tree)
        self.assertEqual(git(tree, "log", "-1", "--format=%cn"), "Tester")
        self.assertEqual(git(main, "rev-list", "--count", "HEAD"), "1")

    def test_a_checkout_that_converts_line_ends(self):
        tree = self.unpack(checkout=True)
        git(tree, "config", "core.autocrlf", "true")
        shutil.rmtree(tree / "lib")
        git(tree, "checkout", "lib")
        self.assert_applies(tree)
        self.assertIn(b"lockref_retries", (tree / "lib/lockref.c").read_bytes())

    def test_a_late_conflict(self):
        tree = self.unpack()
        (tree / "kernel/locking/lock_events_list.h").write_text("mine\n")
        self.assert_refused(tree, "Make-the-retry.* conflicts with.*lock_events_list.h")
        self.assert_refused(self.commit_all(tree), "conflicts with")


class SlowOtherTools(UsersTree):
    @on_every_base
    def test_quilt_and_patch_without_fuzz(self):
        host.need("quilt", "patch")
        tree, env = self.unpack(), {"QUILT_PATCHES": str(self.settings.patch_dir)}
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

    def test_a_postings_mbox_has_its_patches(self):
        out, patches = self.release("dist"), source.patches(ROOT / "patches" / bases()[0])
        for name in POSTINGS:
            mails = (out / f"{dist.NAME}-{name}.mbox").read_text().count("\nSubject: [PATCH]")
            self.assertEqual(mails, [*map(posting_of, patches)].count(name))

    def test_the_tarball_is_whole_and_makes_itself(self):
        number = release_of(self.patches)
        first, copy = self.release("first"), self.tmp / f"{dist.NAME}-{number}"
        shutil.unpack_archive(first / f"{copy.name}.tar.gz", self.tmp)
        self.assertEqual(
            re.search(r"## Release (\d+)", (copy / "CHANGELOG.md").read_text())[1], number
        )
        self.assertEqual([*map(int, dist.EARLIER)], [*range(1, int(number))])
        if (ROOT / ".git").exists():
            for name in checkout.users_git(ROOT, "ls-files").splitlines():
                self.assertEqual((copy / name).read_bytes(), (ROOT / name).read_bytes(), name)
                self.assertEqual((copy / name).is_symlink(), (ROOT / name).is_symlink(), name)
        mboxes = [f"{dist.NAME}-{name}.mbox" for name in (*bases(), *POSTINGS)]
        self.assertCountEqual(map(str, contents(first)), [*mboxes, f"{copy.name}.tar.gz"])
        self.assertTrue(contents(self.release("second", root=copy)) == contents(first))
