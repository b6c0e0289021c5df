# SPDX-License-Identifier: GPL-2.0
"""What users made with earlier releases. This takes the repository's history."""

import shutil
from dataclasses import replace

from harness import host
from harness.host import ROOT, Error
from harness.kernel import download, judge, kernels, source
from harness.kernel.guest import Guest
from harness.kernel.source import git
from harness.series import worktree

from ..helpers.common import DEMO, SETTINGS, stripped
from ..helpers.kernels import at_commit
from ..helpers.trees import UsersTree, contents

RELEASES = ("05f4343", "5fbd890")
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

    def test_their_series_is_told_from_todays_and_comes_out(self):
        for commit in (*RELEASES, "bc11538", "dc36e2d", "f0fb8f1"):
            older = replace(SETTINGS, patches=self.release(commit) / "patches")
            tree = self.unpack(also=source.touched(source.patches(older.patch_dir)))
            first = contents(tree)
            self.assert_applies(tree, f"PATCHES={older.patches}")
            self.assert_refused(tree, "has (another release|release [34]).*make unapply")
            self.assert_unapplies(tree, first, f"PATCHES={older.patches}")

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
