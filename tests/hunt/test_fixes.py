# SPDX-License-Identifier: GPL-2.0
"""The patches of hunt/fixes end their findings and do no harm, in a kernel with KASAN."""

import re
import shlex
import struct
import unittest
from unittest import mock

from harness import host
from harness.host import ROOT
from harness.kernel import guest, hunt, kernels
from harness.kernel.guest import Guest
from harness.kernel.log import CRASH, SPLAT
from harness.kernel.targets import read_targets

from ..helpers.common import SETTINGS
from ..helpers.ledger import relinked, suspects, verdict
from ..helpers.suites import KUNIT, check_ktap

UNFIXED = kernels.as_asked(SETTINGS, "fixes", *kernels.SMALL, "fixes", "fast", "ledger", "faults")
FIXES = sorted((ROOT / "hunt/fixes").glob("*.patch"))
# Conditions shows that these leaks go. Only LONG=1 fails the allocations of their targets too.
NEED_NO_FAILURE = (1, 4, 5, 6, 10)
# The unit tests of drivers/of/ run at every boot unless they are barred, and spoil the tree.
NO_UNITTEST = mock.patch.object(guest, "OPTIONS", f"{guest.OPTIONS} initcall_blacklist=of_unittest")
# The guest's clock jumps while it is idle.
NO_SLEEP = ("-icount", "shift=3,sleep=off")
DISK = ("-drive", "if=none,id=d,driver=null-co,read-zeroes=on,size=64M")
SCSI = "/sys/bus/scsi/devices/0:0:0:0"
# The device tree's code reports a bad count without a WARN.
HARM = re.compile(rf"{CRASH.pattern}|{SPLAT.pattern[4:]}|^OF: ERROR: .*")


def fixed():
    return relinked(UNFIXED, "fixed", *FIXES)


def devices(*names):
    return [word for name in names for word in ("-device", name)]


def harm(text):
    """An overlay that adds to a node of the live tree always gets a warning."""
    return [line for line in HARM.findall(text) if "memory leak will occur" not in line]


def repeat(kernel, name, once, command, machine, smp):
    """Repeat a command under the ledger. Return the log, and all that went wrong."""
    used = [module for module in hunt.modules_of(kernel) if module.name in once + command]
    files = [kernel.src / "scripts/refcount_repeat.sh", ROOT / "guest/rootfs/rebind", *used]
    script = f"sleep 5; {once}; refcount_repeat.sh --runs 2 sh -ec {shlex.quote(command)}"
    append, accel = "kasan.fault=panic rcupdate.rcu_expedited=1", (*NO_SLEEP, *machine)
    with NO_UNITTEST:
        log = Guest(kernel, "LSE", name, script, files, append, smp, accel).run()
    wrong = harm(log.text) + re.findall(r"refcount_repeat: error: .*", log.text)
    if "refcount_repeat: end" not in log.text:
        return log, [*wrong, "the rounds did not end"]
    return log.check_complete(), wrong + suspects(verdict(kernel, log.where))


def without_interrupt_map(machine):
    """Return QEMU's device tree, in which only the PCI host has that property, with it renamed."""
    path = fixed().out / "no-interrupt-map.dtb"
    command = Guest(fixed(), "LSE", "device-tree", "", smp=1, accel=machine).command()
    host.run(*command, "-machine", f"dumpdtb={str(path).replace(',', ',,')}")
    tree = path.read_bytes().replace(b"interrupt-map\0", b"unused-by-all\0")
    # QEMU pads a tree when it dumps it and when it loads it, and the kernel takes only 2 MB.
    magic, _, _, names, _, _, _, _, length = struct.unpack_from(">9I", tree)
    path.write_bytes(struct.pack(">2I", magic, names + length) + tree[8 : names + length])
    return path


class Conditions(unittest.TestCase):
    """Where a simpler fix would do harm."""

    def check(self, guilty, once, command, machine=(), smp=1):
        """The leak without the fixes shows that the command reaches their code."""
        run = (self._testMethodName, once, command, machine, smp)
        log, wrong = repeat(fixed(), *run)
        self.assertEqual(wrong, [], log.where)
        before, wrong = repeat(UNFIXED, *run)
        self.assertRegex("\n".join(wrong), guilty, before.where)
        return log

    def test_a_pci_host_without_an_interrupt_map(self):
        xhci = devices("qemu-xhci,p2=1,p3=1")
        machine = [*xhci, "-dtb", without_interrupt_map(xhci)]
        command = "rebind pci xhci_hcd 0000:00:01.0"
        log = self.check("of_irq_find_parent < of_irq_parse_raw", ":", command, machine)
        self.assertIn("no irq domain found for pcie@", log.text)

    def check_suspends(self, driver, machine, once=":", more=""):
        """Each probe of sd or sr turns autosuspend off. st has no delay to set."""
        at_once = ":" if driver == "st" else f"echo 0 >{SCSI}/power/autosuspend_delay_ms"
        command = f"""
            cd /sys/bus/scsi/drivers/{driver}
            at_once() {{ echo auto >{SCSI}/power/control; {at_once}; sleep 1; }}
            again() {{
                at_once; echo 0:0:0:0 >unbind; sleep 1
                states="$states $(cat {SCSI}/power/runtime_status)"
                exec 3<&-; echo 0:0:0:0 >bind
            }}
            again; {more}
            for state in $states; do test $state = suspended; done
        """
        self.check(f"scsi_autopm_get_device < {driver}_remove", once, command, machine)

    def test_a_disk_that_suspends_at_once(self):
        machine = [*DISK, *devices("virtio-scsi-device", "scsi-hd,drive=d")]
        self.check_suspends("sd", machine, more=f"exec 3</dev/$(ls {SCSI}/block); again")

    def test_a_disk_that_is_deleted_while_it_can_suspend(self):
        command = f"""
            echo auto >{SCSI}/power/control; echo 0 >{SCSI}/power/autosuspend_delay_ms; sleep 1
            grep -qx suspended {SCSI}/power/runtime_status
            echo 1 >{SCSI}/delete; echo 0 0 0 >/sys/class/scsi_host/host0/scan; sleep 1
        """
        machine = [*DISK, *devices("virtio-scsi-device", "scsi-hd,drive=d")]
        log, wrong = repeat(fixed(), self._testMethodName, ":", command, machine, 1)
        self.assertEqual(wrong, [], log.where)

    def test_a_cd_drive_that_suspends_at_once(self):
        self.check_suspends("sr", devices("virtio-scsi-device", "scsi-cd"))

    def test_a_tape_that_suspends_at_once(self):
        once = "insmod /crc-t10dif.ko; insmod /scsi_debug.ko ptype=1 dev_size_mb=1; sleep 5"
        self.check_suspends("st", [], once)

    def test_a_parent_bus_that_goes_before_its_mux(self):
        command = """
            cd /sys/bus/platform/drivers
            echo mdio-host >mdio-gpio/unbind
            test -e mdio-mux-gpio/mdio-mux
            echo mdio-mux >mdio-mux-gpio/unbind
            echo mdio-host >mdio-gpio/bind
            echo mdio-mux >mdio-mux-gpio/bind
        """
        self.check("mdio_mux_init", "insmod /dt_overlay.ko; sleep 5", command)

    def test_a_poll_queue_while_the_number_of_queues_changes(self):
        once = "insmod /null_blk.ko nr_devices=0; mkdir /c; mount -t configfs none /c"
        command = """
            mkdir /c/nullb/a; echo 1 >/c/nullb/a/power
            for queues in 2 1; do
                echo $queues >/c/nullb/a/submit_queues
                (cd /sys/block/a/mq; echo queues: */cpu[0-9] and $(cat $queues/cpu_list))
            done
            rmdir /c/nullb/a
        """
        log = self.check("blk_mq_register_hctx", once, command, smp=2)
        self.assertEqual(
            set(re.findall(r"(?m)^queues: (.*)", log.text)),
            {"0/cpu0 1/cpu1 and 0, 1", "0/cpu0 0/cpu1 and 0, 1"},
        )


class OwnTests(unittest.TestCase):
    """Those of the subsystems."""

    def unmet_expectations(self, kernel):
        """Run drivers/of/unittest.c, and let the kernel's script check its EXPECT lines."""
        accel = (*NO_SLEEP, *devices("pci-testdev"))
        log = Guest(kernel, "LSE", "of-unittest", "", (), "loglevel=8", 1, accel).run()
        (plain := kernel.out / "logs/of-unittest.txt").write_text(log.check_complete().text)
        self.assertTrue(re.search(r"unittest - [1-9]\d+ passed, 0 failed", log.text), log.where)
        report = host.run("perl", kernel.src / "scripts/dtc/of_unittest_expect", plain)
        self.assertTrue(re.search(r"EXPECT found +: +[1-9]", report), log.where)
        # It marks what was expected with "ok", its complaints with "**", and indents the rest.
        rest = harm("\n".join(re.findall(r"(?m)^   (.*)", report)))
        # One test underflows a count on purpose, and the script leaves that WARN's line unmarked.
        self.assertRegex("\n".join(rest), r"\AWARNING: .*lib/refcount\.c.*\Z", log.where)
        return re.findall(r"(?m)^\*\*(?! +EXPECT found).*", report)

    def test_the_unit_tests_of_the_device_tree(self):
        """Mainline has a few stale EXPECT lines of its own."""
        self.assertEqual(self.unmet_expectations(fixed()), self.unmet_expectations(UNFIXED))

    def test_the_kunit_suites(self):
        with NO_UNITTEST:
            log = Guest(fixed(), "LSE", "kunit", "", append=KUNIT, smp=1, accel=NO_SLEEP).run()
        check_ktap(self, fixed(), log.check_complete().boot)
        for suite in ("of_dtb", "of_address", "of_overlay_apply_kunit", "scsi_lib"):
            self.assertRegex(log.boot, rf"(?m)^ok \d+ {suite}$")
        self.assertEqual(harm(log.text), [], log.where)


class Findings(unittest.TestCase):
    def test_only_those_without_a_fix_are_left(self):
        known = [line.split() for _, line in hunt.lines_of(ROOT / "hunt/known")]
        mended = [(target, int(fix)) for _, target, fix in known if fix != "-"]
        self.assertEqual({fix for _, fix in mended}, {int(path.name[:4]) for path in FIXES})
        names = {target for target, fix in mended if SETTINGS.long or fix not in NEED_NO_FAILURE}
        targets = [t for t in read_targets(ROOT / "hunt/targets") if t.name in names]
        self.assertEqual({target.name for target in targets}, names)
        with NO_UNITTEST:
            outcomes = hunt.hunt_all(fixed(), targets, hunt.modules_of(fixed()))
        self.assertGreater(min(outcome.allocations for outcome in outcomes), 20)
        self.assertEqual([outcome.problems for outcome in outcomes if outcome.problems], [])
        unmended = {name for name, _, fix in known if fix == "-"}
        # The hunt's own kernel has no KASAN, which reports a NULL pointer before the crash does.
        left = [
            f"{name}: {bug['title']}"
            for name, bug in hunt.collect(fixed(), outcomes).items()
            if (name.replace("kasan:", "crash:") if "null-ptr-deref" in bug["title"] else name)
            not in unmended
        ]
        self.assertEqual(left, [], f"see {fixed().out}/logs")
