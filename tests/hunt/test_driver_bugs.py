# SPDX-License-Identifier: GPL-2.0
"""Fixed upstream bugs, put back into the hunt's kernel and looked for with the two scripts."""

import re
import unittest
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from harness.host import ROOT
from harness.kernel import hunt, kernels

from ..helpers.common import SETTINGS
from ..helpers.ledger import heads, rank, verdict, with_old_bugs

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


class DriverBugs(unittest.TestCase):
    def test_each_is_among_the_first_three_and_four_in_five_are_first(self):
        kernel = with_old_bugs(kernels.hunt(SETTINGS), ROOT / "tests/data/driver-bugs.patch")
        modules = hunt.modules_of(kernel)

        def ranks(target):
            guest = hunt.guest_for(kernel, target, modules, f"bug-{target.name}", "--runs 1")
            append = f"loglevel=4 oops=panic old_bug={target.name}"
            log = replace(guest, append=append, timeout=200).run().where
            guilty, found = GUILTY[target.name], heads(kernel, log)
            named = (n for n, head in enumerate(found, 1) if re.search(guilty.strip("^"), head))
            return next(named, 0), rank(guilty, verdict(kernel, log)), len(found)

        targets = hunt.read_targets(ROOT / "tests/data/driver-bugs.targets")
        with ThreadPoolExecutor(SETTINGS.jobs) as pool:
            found = dict(zip(GUILTY, pool.map(ranks, targets), strict=True))
        for name, (shown, first, total) in found.items():
            print(
                f"\n{name}: in finding {shown}, as the first stack of {first}, of {total}", end=""
            )
        # This one frees its object in the warm-up, and no round gets as far as the bug again.
        # Whether a check then fails is up to the allocator.
        repeated = found.keys() - {"nvme_subsystem"}
        self.assertEqual([name for name in repeated if found[name][0] not in (1, 2, 3)], [])
        self.assertGreaterEqual([rank[0] for rank in found.values()].count(1), 0.8 * len(found))
