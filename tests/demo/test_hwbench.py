# SPDX-License-Identifier: GPL-2.0
"""refcount-bench, under qemu-user. No time that it gives here means anything."""

import json
import os
import re
import subprocess
import unittest
from collections import Counter

from harness import host
from harness.bench import hwbench, objects
from harness.kernel import kernels
from harness.kernel.disassembly import TOOLS, functions, symbols
from harness.kernel.guest import boot, program
from harness.settings import CPUS

from ..helpers.checks import refcount_bench
from ..helpers.common import DEMO, SETTINGS, on_both_paths

# An addition that first counts to 50.
SLOW = """
#include <linux/atomic.h>
#define raw_atomic_fetch_add_relaxed(i, v) \\
    ({ for (int n = 0; n < 50; n++) asm volatile("rbit x9, x9" ::: "x9"); \\
       arch_atomic_fetch_add_relaxed(i, v); })
"""


def emulate(path, binary, *args, options=()):
    host.need("qemu-aarch64")
    command = ["qemu-aarch64", "-cpu", CPUS[path], *options, binary, *args]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


class Hwbench(unittest.TestCase):
    def json(self, path, binary, *args):
        result = emulate(path, binary, "--quick", "--json", *args)
        self.assertEqual(result.returncode, 0, result.stderr)
        return json.loads(result.stdout)

    @on_both_paths
    def test_finds_a_planted_slowdown_and_none_between_equals(self, path):
        found = self.json(path, refcount_bench("slow", SLOW))
        self.assertEqual((found["atomics"], found["emulated"]), (path, not host.native_arm64()))
        rows = found["results"]
        planted = [r for r in rows if (r["candidate"], r["operation"]) == ("plain C", "inc")]
        self.assertEqual([row["verdict"] for row in planted], ["slower"] * 2)
        # It is slower in every placement than mainline in any.
        self.assertTrue(all(row["placements"][0] > 1 for row in planted), planted)
        # Each verdict may be wrong once in a hundred times.
        equals = Counter(row["verdict"] for row in rows if row["candidate"] == "mainline again")
        self.assertGreater(equals["no difference"], 25)
        self.assertLessEqual(equals["faster"] + equals["slower"], 1)
        self.assertEqual(any(row["candidate"] == "LSE only" for row in rows), path == "LSE")
        self.assertIn("working set", {row["shape"] for row in rows})
        if len(os.sched_getaffinity(0)) > 1:
            retries = {r["candidate"]: r["retries"] for r in rows if r["retries"] is not None}
            self.assertEqual((len(retries), retries["series, bound 1"]), (5, 0))

    def test_the_placements_differ_within_a_cache_line_and_a_page(self):
        refcount_bench()
        # GCC 13 and later start functions at multiples of 32, so a kernel has only two offsets.
        out = kernels.bench(SETTINGS, SETTINGS.compiler, "mainline").out
        headers = host.run(f"{TOOLS}objdump", "-h", out / "external/hwbench-mainline/ops.o")
        possible = 64 >> int(re.search(r" \.text .* 2\*\*(\d+)", headers)[1])
        self.assertGreater(possible, 1)
        for name in ("empty_function", "lockref_get"):
            copies = [address for symbol, address, _ in symbols(refcount_bench()) if symbol == name]
            self.assertEqual(len(copies), len(hwbench.BUILDS) * hwbench.PLACEMENTS)
            offsets = {address % 64 for address in sorted(copies)[:8]}
            self.assertGreaterEqual(len(offsets), min(4, possible))
            self.assertEqual(len({address % 4096 for address in sorted(copies)[:8]}), 8)

    def test_the_stand_in_lock_does_not_choose_lse_by_itself(self):
        (lock,) = functions(refcount_bench(), "--disassemble=_raw_spin_lock")[:1] or functions(
            refcount_bench(), "--disassemble=queued_spin_lock_slowpath"
        )
        code = " ".join(lock.code.values())
        self.assertRegex(code, "ldaxr")
        self.assertNotRegex(code, r"\bbl ")

    def test_ll_sc_on_a_cpu_with_lse_runs_what_one_without_does(self):
        asked = objects.executed(refcount_bench(), CPUS["LSE"], "--ll-sc")
        self.assertGreater(len(asked), 90)
        self.assertEqual(asked, objects.executed(refcount_bench(), CPUS["LL/SC"]))

    def test_a_wrong_count_is_an_error(self):
        lost = "#include <linux/atomic.h>\n#define raw_atomic_fetch_add_relaxed(i, v) 5\n"
        result = emulate("LSE", refcount_bench("lossy", lost), "--quick")
        self.assertIn("plain C left 1000000 after inc, not 1000001", result.stderr)
        self.assertEqual((result.returncode, result.stdout), (1, ""))

    def test_the_table_and_bad_options(self):
        table = emulate("LSE", refcount_bench(), "--quick", "--ll-sc").stdout
        self.assertRegex(table, r"^CPU: .*Neoverse-N1.*\nAtomics:  LL/SC\nCompiler: .*\nSeries: ")
        self.assertEqual("EMULATED" in table, not host.native_arm64())
        self.assertRegex(
            table, r"\n  series +[\d.]+ .* \([\d.]+ - [\d.]+\) \[.*\] (faster|slower|no diff)"
        )
        result = emulate("LSE", refcount_bench(), "--fast")
        self.assertIn("unknown option --fast", result.stderr)
        self.assertEqual((result.returncode, result.stdout), (2, ""))

    def test_a_system_that_forbids_patching(self):
        script = "step refused /user_abi mdwe /usual --check\n"
        script += "step ll_sc sh -c '/user_abi mdwe /usual --check --ll-sc | tail -1'"
        log = boot(DEMO, "LSE", "mdwe", script, refcount_bench(), program(DEMO, "user_abi"))
        self.assertRegex(log.result("refused")[1], "does not let a program patch its own code")
        self.assertEqual(log.step("ll_sc").split(), ["lockref_get_put", "loop", "series"])
