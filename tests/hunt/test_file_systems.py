# SPDX-License-Identifier: GPL-2.0
"""The ledger on real file systems, whose caches and raw counts can look like leaks."""

import unittest
from dataclasses import replace

from harness.kernel import extras, kernels
from harness.kernel.build import build, guest_module
from harness.kernel.guest import Guest
from harness.kernel.scripts import repeater

from ..helpers.common import SETTINGS
from ..helpers.ledger import IDLE_SKIPPED, check_clean, rank, verdict

OPTIONS = (("CONFIG_EXT4_FS", "y"), ("CONFIG_BTRFS_FS", "y"))
KERNEL = kernels.hunt(replace(SETTINGS, options=OPTIONS, packages=("btrfs-progs", "e2fsprogs")))
SETUP = """
    mkdir /ext4 /btrfs /overlay; truncate -s 32M /ext4.img; truncate -s 120M /btrfs.img
    /sbin/mkfs.ext4 -q /ext4.img; /sbin/mkfs.btrfs -q /btrfs.img
    mount -o loop -t ext4 /ext4.img /ext4; mount -o loop -t btrfs /btrfs.img /btrfs
    mkdir /ext4/low /ext4/up /ext4/work; seq 9999 > /ext4/low/file
    mount -t overlay -o lowerdir=/ext4/low,upperdir=/ext4/up,workdir=/ext4/work none /overlay
    cp /overlay/file /ext4; cp /overlay/file /btrfs
"""
PROGRAMS = {
    "read": "cat file; ls -l",
    "write": "seq 999 > new; sync new; mv new old; cat old; rm old",
    "tree": "mkdir d; tar c file | tar x -C d; ln -s file d/link; find d; rm -r d",
}


def machine():
    return {"archives": [extras.archive(build(KERNEL))], "memory": 1024}


class FileSystems(unittest.TestCase):
    def test_real_programs_have_no_finding(self):
        commands = {
            f"{name}-{system}": f"cd /{system}; test $(stat -c %d .) != $(stat -c %d /); {command}"
            for system in ("ext4", "btrfs", "overlay")
            for name, command in PROGRAMS.items()
        }
        check_clean(self, "healthy", SETUP, commands, kernel=KERNEL, **machine())

    def test_a_second_iput_on_ext4_is_named(self):
        script = f"""{SETUP}
            mkdir /tmp/mount; mount --bind /ext4 /tmp/mount; insmod /linked.ko
            refcount_repeat.sh sh -c 'echo second_iput > /sys/module/linked/parameters/bug'
        """
        files = guest_module(build(KERNEL), "linked"), repeater(KERNEL)
        guest = Guest(KERNEL, "LSE", "iput", script, files, "oops=panic", 1, IDLE_SKIPPED)
        found = verdict(KERNEL, log := replace(guest, **machine()).run().where)
        self.assertEqual(rank("linked_second_iput", found), 1, log)
        self.assertEqual(found["findings"][0]["state"], "failed")
