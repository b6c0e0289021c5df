# SPDX-License-Identifier: GPL-2.0
"""The sysctl, the counters and the workload. test_suites.py runs the KUnit suites."""

import re
import unittest
from collections import Counter

from harness.kernel.guest import boot, program
from harness.kernel.log import SPLAT

from ..helpers.common import DEMO, on_both_paths

SYSCTL = "/proc/sys/kernel/lockref_retries"
REFUSED = ("0", "-1", "many", "5x", "1000001", "4294967297")


def rows(text):
    header, *lines = map(str.split, text.splitlines())
    return [dict(zip(header, map(int, line), strict=True)) for line in lines]


class Lockref(unittest.TestCase):
    def test_sysctl(self):
        script = f"""
            set_to() {{ echo $1 2>/dev/null > {SYSCTL}; echo $? $(cat {SYSCTL}); }}
            step boot cat {SYSCTL}
            for value in {" ".join(REFUSED)} 1 1000000; do step $value set_to $value; done
        """
        log = boot(DEMO, "LSE", "sysctl", script, append="sysctl.kernel.lockref_retries=15")
        self.assertEqual(log.step("boot"), "15\n")
        for value in REFUSED:
            self.assertEqual(log.step(value), "1 15\n", value)
        for value in ("1", "1000000"):
            self.assertEqual(log.step(value), f"0 {value}\n")

    @on_both_paths
    def test_workload(self, path):
        # A reference that was lost or leaked makes umount fail or complain.
        script = f"""
            mkdir /mnt; mount -t ramfs none /mnt; export TMPDIR=/mnt
            # A busy host runs the vCPUs in turn, and then a lost race is rare.
            for round in $(seq 60); do
                step sweep$round /lockref-sweep -b 1,1000000 -p 4 -t 500 -r 2
                grep -qx 0 /sys/kernel/debug/lock_event_counts/lockref_* || break
            done
            step default cat {SYSCTL}
            interrupt() {{
                /lockref-sweep -b 7 -p 4 -t 60000 &
                until [ $(cat {SYSCTL}) = 7 ]; do sleep 0.1; done
                for n in $(seq 200); do echo $((n % 3 + 1)) > {SYSCTL}; done
                kill $!; wait $!
            }}
            step interrupted interrupt
            step refused /lockref-sweep -b 50,2000000 -p 1 -t 10
            step nonsense /lockref-sweep -b 1,x
            step restored cat {SYSCTL}
            step left ls /mnt
            step umount umount /mnt
        """
        log = boot(DEMO, path, "workload", script, program(DEMO, "lockref-sweep"))
        sweeps = [rows(log.step(name)) for name in re.findall(r"@@ step (sweep\d+)", log.text)]
        one, unbounded = (sum(map(Counter, runs), Counter()) for runs in zip(*sweeps, strict=True))
        self.assertGreater(min(one["min"], unbounded["min"]), 0)
        self.assertEqual((one["retry"], unbounded["exhausted"]), (0, 0))
        self.assertGreater(
            min(one["exhausted"], (one + unbounded)["locked"], unbounded["retry"]), 0
        )
        statuses = [log.result(step)[0] for step in ("interrupted", "refused", "nonsense")]
        self.assertEqual(statuses, [128 + 15, 1, 2])
        outputs = [log.step(step) for step in ("default", "restored", "left", "umount")]
        self.assertEqual(outputs, ["100\n", "100\n", "", ""])
        self.assertNotRegex(log.text, SPLAT)
