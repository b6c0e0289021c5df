# SPDX-License-Identifier: GPL-2.0
"""Bad input, stale caches and unexported work, on a kernel of three files."""

import gzip
import os
import shutil
from dataclasses import replace
from unittest import mock

from harness import backports, build, compiler, guest, host, kconfig, settings, source, worktree
from harness.host import Error
from harness.source import git

from .support import Sandboxed

PATCH = """From: A U Thor <author@example.com>
Date: Sat, 1 Jan 2000 00:00:00 +0000
Subject: [PATCH] Change

---
--- a/Kbuild
+++ b/Kbuild
@@ -1 +1 @@
-stock
+{}
"""


def contents(folder):
    return {p: (p.read_bytes(), p.stat().st_mtime_ns) for p in folder.rglob("*") if p.is_file()}


class Tiny(Sandboxed):
    def setUp(self):
        super().setUp()
        self.kernel, self.patches, self.tree = (self.tmp / n for n in ("k", "p/7.3", "tree"))
        host.write_if_changed(self.kernel / "arch/arm64/Kconfig", b"\n")
        (self.kernel / "Makefile").write_text("VERSION = 7\nPATCHLEVEL = 3\nSUBLEVEL = 1\n")
        (self.kernel / "Kbuild").write_text("stock\n")
        host.write_if_changed(self.patches / "series", b"0001-Change.patch\n")
        (self.patches / "cover-letter.txt").write_text("Subject: [PATCH 0/1] Cover\n\nProse.\n")
        self.write_patch("patched")
        self.change(kernel=self.kernel, patches=self.patches.parent, tree=self.tree)

    def write_patch(self, text, newline="\n"):
        (self.patches / "0001-Change.patch").write_text(PATCH.format(text), newline=newline)

    def built_from(self):
        self.forget()
        return (source.tree(self.settings) / "Kbuild").read_text()

    def assert_refused(self, cause):
        with self.assertRaisesRegex(Error, cause):
            self.built_from()


class Sources(Tiny):
    def test_a_users_tree_is_patched_in_a_copy(self):
        git(self.kernel, "init", "-q")
        before = contents(self.kernel)
        self.assertEqual(self.built_from(), "patched\n")
        self.assertEqual(contents(self.kernel), before)

    def test_changes_reach_the_build_and_nothing_else_is_touched(self):
        self.built_from()
        makefile = (source.tree(self.settings) / "Makefile").stat().st_mtime_ns
        self.write_patch("changed")
        (self.kernel / "arch/arm64/Kconfig").write_text("edited")
        self.assertEqual(self.built_from(), "changed\n")
        self.assertEqual((source.tree(self.settings) / "arch/arm64/Kconfig").read_text(), "edited")
        self.assertEqual((source.tree(self.settings) / "Makefile").stat().st_mtime_ns, makefile)

    def test_tarballs(self):
        tarball = self.tmp / "linux.tar.gz"
        host.run("tar", "-czf", tarball, "k", cwd=self.tmp)
        whole = tarball.read_bytes()
        self.change(kernel=tarball)
        tarball.write_bytes(whole[:-40])
        self.assert_refused("not a whole tarball")
        tarball.write_bytes(whole)
        self.assertEqual(self.built_from(), "patched\n")

    def test_bad_kernels(self):
        (self.kernel / "Kbuild").write_text("patched\n")
        self.assert_refused("does not apply to this Linux 7.3.1")
        (self.kernel / "Makefile").write_text("VERSION = 7\nPATCHLEVEL = 30\nSUBLEVEL = 0\n")
        self.assert_refused("is Linux 7.30.0; the series is for 7.3.y")
        (self.kernel / "Kbuild").unlink()
        self.assert_refused("not a Linux source tree")

    def test_bad_patches(self):
        self.write_patch("patched", newline="\r\n")
        self.assert_refused("CRLF")
        (self.patches / "0002-Unlisted.patch").touch()
        self.assert_refused("does not list exactly")


class Worktree(Tiny):
    def setUp(self):
        super().setUp()
        worktree.create(self.settings)

    def commit(self):
        (self.tree / "Kbuild").write_text("work\n")
        git(self.tree, "commit", "-qam", "Work")

    def assert_refuses(self, action, cause):
        before = contents(self.patches), (self.tree / "Kbuild").read_text()
        with self.assertRaisesRegex(Error, cause):
            action(self.settings)
        self.assertEqual((contents(self.patches), (self.tree / "Kbuild").read_text()), before)

    def test_export_adds_and_drops_patches(self):
        self.commit()
        worktree.export(self.settings)
        self.assertEqual(self.built_from(), "work\n")
        self.assertIn("0/2] Cover\n\nProse.", (self.patches / "cover-letter.txt").read_text())
        git(self.tree, "reset", "-q", "--hard", "HEAD~")
        worktree.export(self.settings)
        self.assertEqual(self.built_from(), "patched\n")

    def test_a_tree_is_not_exported_to_another_base(self):
        self.patches = shutil.copytree(self.patches, self.patches.with_name("6.12"))
        self.change(base="6.12")
        self.assert_refuses(worktree.export, "is on Linux 7.3.1, not 6.12.y; give BASE=7.3")

    def test_tree_follows_the_patches(self):
        self.write_patch("pulled")
        worktree.create(self.settings)
        self.assertEqual((self.tree / "Kbuild").read_text(), "pulled\n")

    def test_uncommitted_work_stops_both(self):
        (self.tree / "new.c").touch()
        self.write_patch("pulled")
        self.assert_refuses(worktree.create, "uncommitted")
        self.assert_refuses(worktree.export, "uncommitted")

    def test_changes_on_both_sides_stop_both(self):
        self.commit()
        self.write_patch("pulled")
        self.assert_refuses(worktree.create, "not exported")
        self.assert_refuses(worktree.export, "has changed since")

    def test_a_foreign_folder_is_left_alone(self):
        shutil.rmtree(self.tree / ".git")
        self.assert_refuses(worktree.create, "not made by 'make tree'")


class Links(Tiny):
    """An older base links to the patches that it shares with a newer one."""

    def setUp(self):
        super().setUp()
        worktree.create(self.settings)
        worktree.export(self.settings)
        self.older = shutil.copytree(self.patches, self.patches.with_name("6.12"))
        self.link, self.old_tree = self.older / "0001-Change.patch", self.tmp / "old"
        self.shared = self.link.read_bytes()
        (self.kernel / "Makefile").write_text("VERSION = 6\nPATCHLEVEL = 12\nSUBLEVEL = 1\n")
        self.forget()
        self.old = replace(self.settings, base="6.12", tree=self.old_tree)
        worktree.create(self.old)
        worktree.export(self.old)
        self.assertEqual(str(self.link.readlink()), "../7.3/0001-Change.patch")

    def export_newer(self, *files):
        """Replace the newer base's commits with a new one, followed by those of the files."""
        git(self.tree, "reset", "-q", "--hard", "base")
        (self.tree / "arch/arm64/Kconfig").write_text("first\n")
        git(self.tree, "commit", "-qam", "First")
        for file in files:
            git(self.tree, "am", "-q", file)
        worktree.export(self.settings)

    def test_an_edit_does_not_go_through_the_link(self):
        (self.old_tree / "Kbuild").write_text("backported\n")
        git(self.old_tree, "commit", "-qa", "--amend", "--no-edit")
        worktree.export(self.old)
        self.assertIn("+backported", self.link.read_text())
        self.assertEqual((self.patches / self.link.name).read_bytes(), self.shared)

    def test_a_fix_that_misses_a_copy_changes_the_record(self):
        self.test_an_edit_does_not_go_through_the_link()
        before = backports.differences(self.older)
        self.assertIn("< +patched\n> +backported", before)
        (self.tree / "arch/arm64/Kconfig").write_text("fixed\n")
        git(self.tree, "commit", "-qa", "--amend", "--no-edit")
        worktree.export(self.settings)
        self.assertIn("< +fixed", backports.differences(self.older))

    def test_a_link_follows_a_renumbered_patch(self):
        self.export_newer(self.link)
        self.assertEqual(str(self.link.readlink()), "../7.3/0002-Change.patch")

    def test_a_dropped_patch_stays_in_the_older_base(self):
        self.export_newer()
        self.assertEqual((self.link.is_symlink(), self.link.read_bytes()), (False, self.shared))


class Variables(Sandboxed):
    def test_a_bad_value_is_named_with_its_origin(self):
        for name, value, cause in (
            ("JOBS", "0", "is not a number from 1 up"),
            ("JOBS", "abc", "is not a number from 1 up"),
            ("KERNEL", "~no-such-user/x", "names a home folder that does not exist"),
            ("KERNEL", "kernel8", "does not exist"),
            ("BASE", "5.4", "is not one of"),
            ("COMPILERS", "gcc icc", "may only have"),
            ("LONG", "yes", "is not one of 0, 1"),
        ):
            for given, origin in ((name, ""), ("", " (from your environment)")):
                with self.assertRaises(Error) as caught:
                    settings.read({name: value, "GIVEN": given})
                self.assertIn(f"{name}={value}{origin} {cause}", str(caught.exception))

    def test_the_compiler_comes_from_the_command_line(self):
        env = {"LLVM": "-22", "CROSS_COMPILE": "arm-none-eabi-"}
        chosen = {given: settings.read({**env, "GIVEN": given}).compiler.cc for given in (*env, "")}
        wanted = {"LLVM": "clang-22", "CROSS_COMPILE": "arm-none-eabi-gcc", "": compiler.GCC.cc}
        self.assertEqual(chosen, wanted)

    def script(self, name, output):
        (self.tmp / name).write_text(f"#!/bin/sh\necho {output}\n")
        (self.tmp / name).chmod(0o755)

    def test_a_compiler_for_something_else_is_refused(self):
        self.script("arm-gcc", "arm-none-eabi")
        for prefix, cause in (("arm-", "does not compile for arm64"), ("none-", "there is no")):
            with self.assertRaisesRegex(Error, cause):
                compiler.check(compiler.Compiler(cross=f"{self.tmp}/{prefix}"))

    def test_the_compiler_of_the_x86_tests_is_refused_too(self):
        given = settings.read({"CROSS_COMPILE": compiler.X86_GCC.cross, "GIVEN": "CROSS_COMPILE"})
        with self.assertRaisesRegex(Error, "does not compile for arm64|there is no"):
            compiler.check(given.compiler)

    def test_an_old_qemu_is_refused(self):
        self.script("qemu-system-aarch64", "cortex-a57")
        with mock.patch.dict(os.environ, PATH=f"{self.tmp}:{os.environ['PATH']}"):
            with self.assertRaisesRegex(Error, "takes QEMU 7.1"):
                guest.qemu.__wrapped__()

    def test_a_program_that_has_gone_is_installed(self):
        self.script("fleeting", "here")
        with mock.patch.object(host, "install") as install:
            with mock.patch.dict(os.environ, PATH=str(self.tmp)):
                host.need("fleeting")
            install.assert_not_called()
            host.need("fleeting")
        install.assert_called_once_with("fleeting")

    def test_a_full_disk_is_not_blamed_on_the_input(self):
        with self.assertRaisesRegex(OSError, "the disk is full"):
            host.run("cp", __file__, "/dev/full")


class Builds(Sandboxed):
    def test_a_dropped_option_is_named(self):
        wanted = kconfig.options("CONFIG_A=y\n# CONFIG_B is not set\nCONFIG_C=y\n")
        kconfig.check_options(wanted, {"CONFIG_A": "y", "CONFIG_C": "y"})
        with self.assertRaisesRegex(Error, r"Kconfig dropped CONFIG_C=y \(it is n\)"):
            kconfig.check_options(wanted, {"CONFIG_A": "y"})

    def test_a_users_config_in_any_dress(self):
        text = '# Linux/arm64 7.3.1 Kernel Configuration\nCONFIG_A="b c"\n# CONFIG_D is not set\n'
        path, crlf = self.tmp / "config", text.replace("\n", "\r\n")
        for data in (crlf.encode("utf-8-sig"), crlf.encode("utf-16"), gzip.compress(crlf.encode())):
            path.write_bytes(data)
            self.assertEqual(kconfig.read_users(path), {"CONFIG_A": '"b c"', "CONFIG_D": "n"})
        for data, cause in {
            gzip.compress(text.encode())[:-9]: "cannot read",
            text.replace("arm64", "x86").encode(): "is for x86, not arm64",
            b"hello\n": "no kernel configuration",
            b"CONFIG_SMP=y\nCONFIG_X86_MSR=y\n": "is for x86, not arm64: it sets CONFIG_X86_MSR",
            b"CONFIG_SMP=y\nCONFIG_VFP=y\n": "is for 32-bit Arm",
            b"CONFIG_SMP=y\nCONFIG_NUMA = y\n": "line 2: write 'CONFIG_NAME=value'",
            b"CONFIG_SMP=y\n CONFIG_NUMA=y\n": "line 2: write 'CONFIG_NAME=value'",
            b"CONFIG_SMP=y\n+CONFIG_NUMA=y\n": "line 2: write 'CONFIG_NAME=value'",
            b"CONFIG_SMP=y\n\x1b[1m# CONFIG_NUMA is not set\x1b[0m\n": "line 2: write",
            "CONFIG_SMP=y\n# CONFIG_NUMA is\xa0not set\n".encode(): r"line 2: .*is\\xa0not",
            gzip.compress(text.encode() + b"#" * (16 << 20)): "has over 16 MB",
        }.items():
            path.write_bytes(data)
            with self.assertRaisesRegex(Error, cause):
                kconfig.read_users(path)

    def test_a_half_written_object_is_dropped(self):
        for age, name in enumerate(("whole.o", ".whole.o.cmd", ".half.o.cmd", "half.o")):
            (self.tmp / name).touch()
            os.utime(self.tmp / name, (age, age))
        build.drop_unfinished(self.tmp)
        self.assertEqual([path.name for path in self.tmp.glob("*.o")], ["whole.o"])
