# SPDX-License-Identifier: GPL-2.0
"""What users made with the first release still works. This takes the repository's history."""

import unittest
from dataclasses import replace

from harness import download, host, judge, kernels, source, worktree
from harness.build import Kernel, guest_module, prepare
from harness.host import ROOT, Error
from harness.settings import CPUS
from harness.source import git

from ..support import DEMO, SETTINGS, boot

RELEASE = "05f4343"


class FirstRelease(unittest.TestCase):
    def check_module(self, settings):
        kernel = Kernel(settings, "demo", (*kernels.TESTED, "demo"), DEMO.compiler)
        module = guest_module(prepare(kernel), "probe")
        self.assertFalse((kernel.src / "include/asm-generic/refcount.h").exists())
        for path in CPUS:
            log = boot(DEMO, path, "released", "step bug insmod probe.ko bug=frameless", module)
            self.assertRegex(log.step("bug"), rf"(?s)pc : probe_inc\+.*from 0: {judge.SATURATED}")
            self.assertEqual(judge.warnings_in(log.text), [judge.FROM_ZERO])

    def check_tree(self, settings):
        tree = settings.tree
        git(tree, "commit", "-q", "--allow-empty", "-m", "Mine")
        with self.assertRaisesRegex(Error, "not exported"):
            worktree.create(settings)
        git(tree, "branch", "mine")
        git(tree, "reset", "-q", "HEAD~")
        worktree.create(settings)
        wanted = source.content(SETTINGS, source.patched(SETTINGS))
        self.assertEqual(git(tree, "rev-parse", "HEAD^{tree}"), wanted)
        self.assertEqual(git(tree, "log", "-1", "--format=%s", "mine"), "Mine")

    def test_its_cache_its_tree_and_its_modules(self):
        linux = SETTINGS.kernel or download.tarball(SETTINGS)
        with host.scratch(SETTINGS.cache, "released") as work:
            git(work, "clone", "-q", ROOT, "old")
            git(work / "old", "checkout", "-q", RELEASE)
            cache, tree = work / "cache", work / "old/linux"
            variables = (f"BASE={SETTINGS.base}", f"CACHE={cache}", f"KERNEL={linux}")
            host.run("make", "tree", f"TREE={tree}", *variables, cwd=work / "old")
            imports = git(cache / "linux.git", "branch", "--list")

            today = replace(SETTINGS, cache=cache, kernel=linux, tree=tree)
            self.check_module(replace(today, patches=work / "old/patches"))
            self.check_tree(today)
            self.assertEqual(git(cache / "linux.git", "branch", "--list"), imports)
