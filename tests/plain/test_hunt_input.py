# SPDX-License-Identifier: GPL-2.0
"""What the hunt reads: a user's targets and set-up, and a guest's console."""

import runpy
import unittest
from dataclasses import replace

from harness import host, settings
from harness.host import ROOT
from harness.kernel import demo, extras, findings, guest, hunt, kernels, module, probes
from harness.kernel.splats import splats
from harness.kernel.targets import read_targets

from ..helpers.common import DEMO
from ..helpers.trees import Sandboxed

FAILING = (
    "refcount_ledger: failing {} at should_fail_ex+0x4/0x8 < should_failslab+0x4/0x8 < "
    "__kmalloc_cache_noprof+0x4/0x8 < grow+0x14/0x40 [it] < do_one_initcall+0x4/0x8\n"
).format


def trace(*names):
    return "Call trace:\n" + "".join(f" {name}+0x10/0x80\n" for name in names)


def names(text):
    return [(splat.name, splat.fault and splat.fault.id) for splat in splats(text)]


class Console(unittest.TestCase):
    def test_an_oops_and_its_panic_are_one_crash_after_the_last_failure(self):
        (crash,) = splats(
            f"{FAILING('aa')}{FAILING('bb.2')}Unable to handle kernel NULL pointer dereference\n"
            "Internal error: Oops: 96000044\npc : __memset+0x10/0x80\nlr : grow+0x20/0x40 [it]\n"
            "Call trace:\n __memset+0x10/0x80 (P)\n do_one_initcall+0x4/0x8\nCode: 0\n"
            "Kernel panic - not syncing: Oops: Fatal exception\n"
        )
        self.assertEqual(crash.title, "Unable to handle kernel NULL pointer dereference")
        wanted = ("__memset+0x11/0x80", "grow+0x20/0x40 [it]", "do_one_initcall+0x4/0x8")
        self.assertEqual((crash.frames, crash.fault.id), (wanted, "bb.2"))

    def test_a_report_is_named_by_its_own_stack_and_not_by_its_printing(self):
        printing = ("show_stack", "dump_stack_lvl", "print_report", "kasan_report", "__asan_load8")
        for name, text in {
            "kasan:use<caller": "BUG: KASAN: slab-use-after-free in use+0x10/0x80\n"
            f"{trace(*printing, 'use', 'caller')}\nAllocated by task 1:\n make+0x10/0x80\n",
            "hang:lock<caller": "INFO: task sh:1 blocked for more than 120 seconds.\n"
            f"{trace('__switch_to', '__schedule', 'schedule', 'lock', 'caller')}"
            f"Kernel panic - not syncing: hung_task: blocked tasks\n{trace('watchdog')}",
            "crash:quit": f"Kernel panic - not syncing: no\n{trace('vpanic', 'panic', 'quit')}",
            "warning:old": f"# WARNING: CPU: 0 PID: 1 at a.c:1 old+0x10/0x80\n{trace('old')}",
            "hang:unknown": "\n@@ silent\n",
        }.items():
            self.assertEqual(names(text), [(f"{name}:unprovoked", None)])

    def test_the_module_whose_allocation_failed_is_in_the_name(self):
        text = f"{FAILING('aa')}WARNING: a.c:1\n{trace('a', 'b')} next+0x0/0x80\n"
        self.assertEqual(names(text), [("warning:a<b<grow", "aa")])

    def test_a_broken_command_is_named_by_its_allocation(self):
        said = "refcount_repeat: error: the command no longer works. Reboot\n"
        self.assertEqual(names(FAILING("aa") + 2 * said), [("broken:grow<do_one_initcall", "aa")])

    def test_a_programs_warning_and_a_refused_allocation_are_no_findings(self):
        refused = f"{FAILING('aa')}insmod: page allocation failure: order:0\n{trace('warn_alloc')}"
        self.assertEqual(names(f"WARNING: the disk is small\n{refused}"), [])

    def test_a_sleep_is_a_hang_only_where_it_has_to_end(self):
        for state, caller, kind in (
            ("S", "sock_recvmsg", "asleep"),
            ("S", "really_probe", "hang"),
            ("D", "netdev_run_todo", "hang"),
        ):
            text = f"@@ task S sh\n do_wait+0x4/0x8\n@@ task {state} ip\n {caller}+0x4/0x8\n"
            # What then happens to the reboot is no second hang.
            text += "@@ stuck\nINFO: task reboot:9 blocked for more than 120 seconds.\n"
            self.assertEqual([splat.title.count("reboot") for splat in splats(text)], [0])
            self.assertEqual([splat.kind for splat in splats(text)], [kind])

    def test_what_the_ledger_proves_has_a_word_that_the_manual_explains(self):
        proofs = runpy.run_path(str(DEMO.src / "scripts/refcount_blame.py"))["PROOFS"]
        self.assertEqual(findings.WORDS.keys(), proofs.keys())
        for word in findings.WORDS.values():
            self.assertIn(f"\n| {word} | ", (ROOT / "docs/hunt.md").read_text())

    def test_one_target_that_gives_a_driver_a_device_is_enough(self):
        said = "probe of 0:1 with driver my disk returned {} after 9 usecs\n@@ driver pci:my disk\n"
        never, fails, binds = map(
            probes.results, ("@@ driver pci:my disk", *map(said.format, (19, 0)))
        )
        self.assertEqual(probes.unprobed({"a": never, "b": fails, "c": binds}), {})
        for drivers, why in ((never, "never ran"), (fails, "fails with -19")):
            self.assertIn(why, probes.unprobed({"a": drivers})["unprobed:pci:my_disk"]["title"])


class Targets(Sandboxed):
    def read(self, data):
        (self.tmp / "targets").write_bytes(data)
        return read_targets(self.tmp / "targets")

    def test_ours_are_the_same_however_they_are_saved(self):
        data = (ROOT / "hunt/targets").read_bytes()
        self.assertEqual(self.read(b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n")), self.read(data))

    def test_a_command_may_have_a_pipe(self):
        self.assertEqual(self.read(b"a||| ls | wc")[0].command, "ls | wc")

    def test_a_bad_table_is_refused_by_its_line(self):
        for data, message in (
            (b"#\na | true", "line 2: write"),
            (b"../a ||| true", "line 1: write"),
            (b"a ||| x\na ||| y", "line 2: there is already"),
            (b"# none", "has no target"),
            ("a ||| x".encode("utf-16"), "not UTF-8"),
        ):
            self.assertRaisesRegex(host.Error, message, self.read, data)

    def test_only_has_to_name_a_target_and_for_a_shell_just_one(self):
        for fields in ({"only": ("none",)}, {"only": ("nvme",), "module": self.tmp}):
            with self.assertRaisesRegex(host.Error, "ONLY= names no target"):
                hunt.main(replace(self.settings, **fields))
        with self.assertRaisesRegex(host.Error, "a shell is for one target"):
            demo.shell(replace(self.settings, only=("nvme", "xhci")))

    def test_known_adds_to_ours_which_name_a_target_and_a_fix(self):
        ours = [line.split() for _, line in hunt.lines_of(ROOT / "hunt/known")]
        targets = {target.name for target in read_targets(ROOT / "hunt/targets")}
        for _, target, fix in ours:
            self.assertIn(target, targets)
            self.assertTrue(fix == "-" or any(ROOT.glob(f"hunt/fixes/{int(fix):04}-*")), fix)
        (self.tmp / "known").write_bytes(b"\xef\xbb\xbfcrash:mine<too later\r\n")
        known = hunt.known_names(replace(self.settings, known=self.tmp / "known"))
        self.assertEqual(known, {"crash:mine<too", *(words[0] for words in ours)})


class SetUp(Sandboxed):
    def given(self, **variables):
        return settings.read({**variables, "GIVEN": " ".join(variables)})

    def test_options_override_ours_in_a_build_of_their_own(self):
        kernel = kernels.hunt(self.given(OPTIONS="IPV6 CONFIG_CRC16=m NR_CPUS=2 TUN=n"))
        wanted = {"CONFIG_IPV6": "y", "CONFIG_CRC16": "m", "CONFIG_NR_CPUS": "2", "CONFIG_TUN": "n"}
        plain = kernels.hunt(self.given())
        self.assertEqual(kernel.wanted, plain.wanted | wanted)
        self.assertNotEqual(kernel.out, plain.out)

    def test_a_bad_value_is_named(self):
        for name, value, cause in (
            ("OPTIONS", "A,B", "has A,B; write NAME"),
            ("OPTIONS", "A=yes", "has A=yes; write NAME"),
            ("PACKAGES", "-o x", "may only have the names"),
            ("FILES", f"{__file__!r} absent", "names absent, which does not exist"),
        ):
            self.assertRaisesRegex(host.Error, cause, self.given, **{name: value})

    def test_files_keep_their_names_whatever_their_folder(self):
        host.write_if_changed(self.tmp / "tests/run", b"#!/bin/sh\n")
        for text in (f"{self.tmp}/tests", f"'{self.tmp}/tests/'"):
            found = extras.users_files(self.given(FILES=text))
            self.assertEqual(found, {name: self.tmp / name for name in ("tests", "tests/run")})

    def test_a_file_that_cannot_work_in_the_guest_is_refused(self):
        for name, data, cause in (
            ("init", b"", "already has a /init"),
            ("my disk", b"", "can have no space"),
            ("run", b"#!/bin/sh\r\ntrue\r\n", "CRLF"),
            ("x86", b"\x7fELF" + 14 * b"\0" + b"\x3e\0", "not for arm64"),
        ):
            (self.tmp / name).write_bytes(data)
            (self.tmp / name).chmod(0o755)
            with self.assertRaisesRegex(host.Error, cause):
                extras.users_files(replace(self.settings, files=(self.tmp / name,)))

    def test_a_line_of_the_copy_is_given_in_the_users_folder(self):
        host.write_if_changed(self.tmp / "driver/Kbuild", b"")
        self.change(module=self.tmp / "driver")
        copy = module.place(self.settings.cache / "tmp/module", self.settings.module)
        text = module.in_users_folder(
            kernels.hunt(self.settings), f"({copy}/./a.c:1) {copy}/../b.h:2"
        )
        self.assertEqual(text, f"({self.tmp}/driver/a.c:1) {self.tmp}/b.h:2")

    def test_only_a_qemu_that_needs_it_is_asked_to_name_its_threads(self):
        for version, asked in (("7.2.22", True), ("10.1.0", True), ("11.0.0", False)):
            (self.tmp / "qemu").write_text(f"#!/bin/sh\necho QEMU emulator version {version}\n")
            (self.tmp / "qemu").chmod(0o755)
            self.assertEqual(bool(guest.thread_names(str(self.tmp / "qemu"))), asked)
