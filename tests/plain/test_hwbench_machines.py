# SPDX-License-Identifier: GPL-2.0
"""What refcount-bench makes of real machines, from mocks of their /sys and /proc."""

import tempfile
import unittest
from pathlib import Path

from harness import host
from harness.host import ROOT

# Takes a root and the CPUs that may be used.
DRIVER = r"""
#include <stdio.h>
#include <stdlib.h>
#include "machine.c"

static unsigned long from_register(int cpu) { return cpu < 4 ? 0x410fd050 : 0x410fd410; }

int main(int argc, char **argv)
{
	static struct machine m;
	static cpu_set_t allowed;

	for (int n = 2; n < argc; n++)
		CPU_SET(atoi(argv[n]), &allowed);
	examine(&m, argv[1], &allowed, from_register);
	printf("%d at once, from CPU %d\n", m.parallel, m.cpus[0]);
	for (struct core_kind *k = m.kinds; k < m.kinds + m.nr_kinds; k++)
		printf("%d x %s, CPU %d, PMU %d\n", k->count, strtok(k->name, ","), k->cpu, k->pmu);
}
"""
V2, A55, A78, A725, X925 = 0x410FD4F0, 0x410FD050, 0x410FD410, 0x410FD871, 0x410FD851


class Machines(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        folder = tempfile.TemporaryDirectory()
        cls.addClassCleanup(folder.cleanup)
        cls.driver = Path(folder.name, "driver")
        host.need("gcc", "stdio.h")
        options = ("-D_GNU_SOURCE", f"-I{ROOT}/bench/refcount-bench", "-o", cls.driver)
        host.run("gcc", *options, "-xc", "-", feed=DRIVER)

    def examine(self, cpus, files=None, allowed=None):
        """A CPU is its MIDR and its capacity."""
        files = dict(files or {})
        for n, (midr, capacity) in enumerate(cpus):
            files[f"sys/devices/system/cpu/cpu{n}/regs/identification/midr_el1"] = f"{midr:#018x}"
            files[f"sys/devices/system/cpu/cpu{n}/cpu_capacity"] = capacity
        with tempfile.TemporaryDirectory() as root:
            for name, text in files.items():
                host.write_if_changed(Path(root, name), f"{text}\n".encode())
            allowed = map(str, allowed or range(len(cpus)))
            return host.run(self.driver, root, *allowed).splitlines()

    def test_grace_is_one_kind(self):
        found = self.examine([(V2, 1000 + n % 12) for n in range(72)])
        self.assertEqual(found, ["72 at once, from CPU 11", "72 x Neoverse-V2, CPU 11, PMU 0"])

    def test_big_and_little_cores_each_get_their_pmu(self):
        pmus = {"a55/cpus": "0-3", "a55/type": 8, "a78/cpus": "4,5", "a78/type": 9, "dsu/type": 7}
        files = {f"sys/bus/event_source/devices/{name}": text for name, text in pmus.items()}
        found = self.examine([(A55, 400)] * 4 + [(A78, 1024)] * 2, files)
        self.assertEqual(
            found[1:], ["2 x Cortex-A78, CPU 4, PMU 9", "4 x Cortex-A55, CPU 0, PMU 8"]
        )

    def test_gb10_shares_among_its_big_cores_first(self):
        cpus = [(A725, 718)] * 5 + [(X925, 997)] * 5 + [(A725, 731)] * 5 + [(X925, 1024)] * 5
        kinds = ["10 x Cortex-X925, CPU 15, PMU 0", "10 x Cortex-A725, CPU 10, PMU 0"]
        self.assertEqual(self.examine(cpus), ["20 at once, from CPU 15", *kinds])

    def test_a_container_uses_no_more_cpus_than_its_quota(self):
        old = {"cpu/cpu.cfs_quota_us": 300000, "cpu/cpu.cfs_period_us": 100000}
        for cgroup, files, most in (
            ("0::/pod/box", {"pod/cpu.max": "250000 100000", "pod/box/cpu.max": "max 100000"}, 2),
            ("0::/", {"cpu.max": "50000 100000"}, 1),
            ("0::/", {"cpu.max": "max 100000"}, 16),
            ("5:memory:/x\n4:cpu,cpuacct:/docker/x", old, 3),
        ):
            files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
            found = self.examine([(V2, 1024)] * 16, files | {"proc/self/cgroup": cgroup})
            self.assertEqual(found[0], f"{most} at once, from CPU 0", files)

    def test_a_phone_that_hides_sysfs(self):
        kinds = ["2 x Cortex-A55, CPU 2, PMU 0", "1 x Cortex-A78, CPU 7, PMU 0"]
        self.assertEqual(self.examine([], allowed=(2, 3, 7)), ["3 at once, from CPU 2", *kinds])
