# SPDX-License-Identifier: GPL-2.0
"""What users made with earlier releases. This takes the repository's history."""

import shutil
from dataclasses import replace

from harness import host
from harness.host import ROOT, Error
from harness.kernel import download, judge, kernels, source
from harness.kernel.guest import Guest
from harness.kernel.source import git
from harness.series import dist, worktree

from ..helpers.common import DEMO, SETTINGS, stripped
from ..helpers.kernels import at_commit
from ..helpers.trees import UsersTree, contents

RELEASES = (dist.EARLIER["1"], dist.EARLIER["2"])
MODULE = b"""
#include <linux/module.h>
static refcount_t counter;
static int get(void)
{
    refcount_inc(&counter);
    pr_info("left %d\\n", refcount_read(&counter));
    return 0;
}
module_init(get);
MODULE_LICENSE("GPL");
"""


class Earlier(UsersTree):
    def release(self, commit):
        git(self.tmp, "clone", "-q", ROOT, commit)
        git(self.tmp / commit, "checkout", "-q", commit)
        return self.tmp / commit

    def test_their_series_is_told_from_todays_and_upgraded_from_the_tarball(self):
        self.make("dist", f"OUT={self.tmp / 'dist'}")
        shutil.unpack_archive(next(self.tmp.glob("dist/*.tar.gz")), self.tmp / "unpacked")
        (self.root,) = (self.tmp / "unpacked").iterdir()
        # The last is from between two releases, so only a clone has its patches.
        for number, commit in (*dist.EARLIER.items(), (None, "bc11538")):
            older = replace(SETTINGS, patches=self.release(commit) / "patches")
            theirs = source.patches(older.patch_dir)
            tree, wanted = (
                self.unpack(state, also=source.touched(theirs))
                for state in (None, source.patched(SETTINGS))
            )
            first = contents(tree)
            git(tree, "apply", *theirs)
            self.assert_refused(tree, f"has (another release|release {number}).*CHANGELOG.md")
            folder = f"earlier/{number}" if number else older.patches
            self.assert_unapplies(tree, first, f"PATCHES={folder}")
            self.assert_applies(tree)
            self.assertTrue(contents(tree) == contents(wanted), commit)

    def load(self, older, fast, strip=False):
        """Build a module against a release, and return the log of today's kernel with it."""
        kernel = replace(kernels.twin(DEMO, fast), name="released")
        make, folder = at_commit(kernel, source.patched(older)), kernel.out / "old"
        # Kbuild would keep the module that the other options gave.
        shutil.rmtree(folder, ignore_errors=True)
        for name, data in {"old.c": MODULE, "Kbuild": b"obj-m := old.o"}.items():
            host.write_if_changed(folder / name, data)
        make("modules_prepare")
        make(f"M={folder}", "KBUILD_MODPOST_WARN=1", "modules")
        module = stripped(folder / "old.ko") if strip else folder / "old.ko"
        return Guest(DEMO, "LSE", "released", "insmod old.ko", [module], "oops=panic").run().text

    def test_their_modules_never_run_unprotected(self):
        first, second = (replace(SETTINGS, patches=self.release(c) / "patches") for c in RELEASES)
        refused = "Unknown symbol refcount_brk_handler"
        self.assertIn(refused, self.load(first, True))
        # strip takes the symbol away, so this one loads. It does not get past a failed check.
        self.assertRegex(self.load(first, True, strip=True), "Oops - BRK: 00000000f200[23]")
        self.assertIn(f"left {judge.SATURATED}", self.load(first, False))
        self.assertIn(refused, self.load(second, True, strip=True))
        self.assertIn(f"left {judge.SATURATED}", self.load(second, False))

    def test_the_first_ones_cache_and_tree_carry_on(self):
        linux, old = SETTINGS.kernel or download.tarball(SETTINGS), self.release(RELEASES[0])
        with host.scratch(SETTINGS.cache, "released") as work:
            cache, tree = work / "cache", work / "linux"
            host.run("make", "tree", f"TREE={tree}", f"CACHE={cache}", f"KERNEL={linux}", cwd=old)
            imports = git(cache / "linux.git", "branch", "--list")
            today = replace(SETTINGS, cache=cache, kernel=linux, tree=tree)

            git(tree, "commit", "-q", "--allow-empty", "-m", "Mine")
            with self.assertRaisesRegex(Error, "not exported"):
                worktree.create(today)
            git(tree, "branch", "mine")
            git(tree, "reset", "-q", "HEAD~")
            worktree.create(today)
            wanted = source.content(SETTINGS, source.patched(SETTINGS))
            self.assertEqual(git(tree, "rev-parse", "HEAD^{tree}"), wanted)
            self.assertEqual(git(tree, "log", "-1", "--format=%s", "mine"), "Mine")
            self.assertEqual(git(cache / "linux.git", "branch", "--list"), imports)
