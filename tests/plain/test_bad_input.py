# SPDX-License-Identifier: GPL-2.0
"""Bad variables, compilers and configurations."""

import gzip
import os
from unittest import mock

from harness import compiler, host, settings
from harness.host import Error
from harness.kernel import build, guest, kconfig

from ..helpers.trees import Sandboxed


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
        path, crlf = self.tmp / "config", text.replace("\n", "\r\n").encode("utf-8-sig")
        packed = path.with_suffix(".gz")
        for file, data in ((path, crlf), (packed, gzip.compress(crlf))):
            file.write_bytes(data)
            self.assertEqual(kconfig.read_users(file), {"CONFIG_A": '"b c"', "CONFIG_D": "n"})
        packed.write_bytes(packed.read_bytes()[:-9])
        with self.assertRaisesRegex(Error, "cannot read"):
            kconfig.read_users(packed)
        for data, cause in {
            gzip.compress(text.encode()): "if it is gzipped, name it",
            text.encode("utf-16"): "is not UTF-8",
            text.replace("arm64", "x86").encode(): "is for x86, not arm64",
            b"hello\n": "no kernel configuration",
            b"CONFIG_SMP=y\nCONFIG_NUMA = y\n": "line 2: write 'CONFIG_NAME=value'",
            b"CONFIG_SMP=y\n CONFIG_NUMA=y\n": "line 2: write 'CONFIG_NAME=value'",
            b"CONFIG_SMP=y\n+CONFIG_NUMA=y\n": "line 2: write 'CONFIG_NAME=value'",
            b"CONFIG_SMP=y\n\x1b[1m# CONFIG_NUMA is not set\x1b[0m\n": "line 2: write",
            "CONFIG_SMP=y\n# CONFIG_NUMA is\xa0not set\n".encode(): r"line 2: .*is\\xa0not",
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
