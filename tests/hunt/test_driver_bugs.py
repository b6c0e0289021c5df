# SPDX-License-Identifier: GPL-2.0
"""Fixed upstream bugs, put back into the hunt's kernel and looked for with the two scripts."""

import unittest
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from harness.host import ROOT
from harness.kernel import kernels, targets

from ..helpers.common import SETTINGS
from ..helpers.ledger import BUSY, suspects, verdict, with_old_bugs

# The guilty function. If its put is missing on every path it is on no stack, and the function
# that took the reference has to do.
GUILTY = {
    "pci_get_dev": "pci_get_dev_by_id|bus_find_device < pci_get_(device|subsys)",
    "xhci_shared_hcd": "usb_create_shared_hcd < xhci_pci",
    "scsi_report_lun": "scsi_report_lun_scan|scsi_device_get < __scsi_scan_target",
    "nvme_cdev": "nvme_cdev_add|nvme_add_ns_cdev",
    "mtd_release": "of_node_get < add_mtd_device",
    "tty_open": "tty_lookup_driver < tty_open",
    "of_msi_map": "of_msi_map_get_device_domain",
    "of_dma_coherent": "of_dma_is_coherent",
    "tpci200": "tpci200_pci_remove",
    "nvme_subsystem": "put_device < nvme_init_(subsystem|identify|ctrl_finish)",
    "vlan": "^(register_vlan_device|vlan_ioctl_handler)",
    "bdev_open": "^bdev_open",
    "hidraw": "hidraw_open",
    "nbd_release": "nbd_release",
    "ovl_copy_up": "ovl_create_temp < ovl_(copy_up|do_copy_up)",
}
# Every PCI probe has this leak, which is the first of hunt/fixes.
MAINLINES = "of_irq_parse_and_map_pci"


def failed(finding):
    return finding["state"] == "failed"


class DriverBugs(unittest.TestCase):
    def check(self, beside):
        kernel = with_old_bugs(kernels.hunt(SETTINGS), ROOT / "tests/data/driver-bugs.patch")
        modules = targets.modules_of(kernel)

        def judge(target):
            script = f"{beside}\n{targets.repeat_line(target.command, '--runs 4')}"
            name = f"bug-{target.name}-{'busy' if beside else 'idle'}"
            guest = targets.machine(kernel, target, modules, name, script, fast=True)
            append = f"loglevel=4 oops=panic old_bug={target.name}"
            return verdict(kernel, replace(guest, append=append, timeout=900).run().where)

        listed = targets.read_targets(ROOT / "tests/data/driver-bugs.targets")
        with ThreadPoolExecutor(SETTINGS.jobs) as pool:
            found = dict(zip(GUILTY, pool.map(judge, listed), strict=True))
        for name, each in found.items():
            with self.subTest(name):
                # This frees its object early. Whether a check then fails is up to the allocator.
                if name == "nvme_subsystem" and not any(map(failed, each["findings"])):
                    self.assertRegex(" ".join(each["problems"] + each["notes"]), "exit|its end")
                    continue
                self.assertEqual(each["problems"], [])
                stacks = [stack for stack in suspects(each) if MAINLINES not in stack]
                self.assertRegex("".join(stacks[:1]), GUILTY[name])

    def test_each_is_in_the_first_stack(self):
        self.check("")

    def test_also_beside_a_process_that_forks_and_writes_files(self):
        self.check(BUSY)
