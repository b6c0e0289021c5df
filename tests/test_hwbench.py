# SPDX-License-Identifier: GPL-2.0
"""refcount-bench, under qemu-user. No time that it gives here means anything."""

import functools
import json
import os
import re
import subprocess
import unittest
from collections import Counter

from harness import host, hwbench
from harness.disassembly import symbols
from harness.guest import program as guest_program
from harness.settings import CPUS

from .support import DEMO, SETTINGS, boot, on_both_paths
from .test_mainline import counted

FOLDER = SETTINGS.cache / SETTINGS.base / "build/hwbench"
# An addition that first counts to 50.
SLOW = """
#include <linux/atomic.h>
#define raw_atomic_fetch_add_relaxed(i, v) \\
    ({ for (int n = 0; n < 50; n++) asm volatile("rbit x9, x9" ::: "x9"); \\
       arch_atomic_fetch_add_relaxed(i, v); })
"""


@functools.cache
def program(name="usual", header=""):
    """The header goes into the plain C candidate."""
    host.write_if_changed(FOLDER / f"{name}.h", header.encode())
    flags = hwbench.FLAGS | ({"plain_c": f"-include {FOLDER}/{name}.h"} if header else {})
    hwbench.link(SETTINGS, FOLDER / name, flags)
    return FOLDER / name


def emulate(path, binary, *args, options=()):
    host.need("qemu-aarch64")
    command = ["qemu-aarch64", "-cpu", CPUS[path], *options, binary, *args]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


class Hwbench(unittest.TestCase):
    def json(self, path, binary, *args):
        result = emulate(path, binary, "--quick", "--json", *args)
        self.assertEqual(result.returncode, 0, result.stderr)
        return json.loads(result.stdout)

    def executed(self, path, *args):
        """Count the kernel's instructions in one round of everything, from QEMU's log."""
        table, log = symbols(program()), FOLDER / "exec.log"
        at = {name: address for name, address, _ in table}
        resets = {address for name, address, _ in table if name == "reset"}
        span = f"{at['__start_kernel_text']:#x}..{at['__stop_kernel_text']:#x}"
        modern = "-one-insn-per-tb" in emulate(path, "-h").stdout
        options = ["-one-insn-per-tb" if modern else "-singlestep", "-d", "exec,nochain"]
        options += ["-dfilter", span, "-D", log]
        result = emulate(path, program(), "--check", *args, options=options)
        self.assertEqual(result.returncode, 0, result.stderr)
        runs = []
        for pc in re.findall(r"(?m)^Trace .*?/(\w+)/", log.read_text()):
            runs += [0] * (int(pc, 16) in resets)
            runs[-1] += 1
        names = [tuple(line.split("\t")) for line in result.stdout.splitlines()]
        rounds = zip(names, runs[::2], runs[1::2], strict=True)
        return {name: three - two for name, two, three in rounds}

    def test_runs_the_instructions_that_make_bench_counts(self):
        counts = counted()["instructions"]["cc"]
        for path, cpu, args in (*((p, p, ()) for p in CPUS), ("LL/SC", "LSE", ["--ll-sc"])):
            found, compared = self.executed(cpu, *args), 0
            for (op, shape, name), total in found.items():
                column = "generic" if name.startswith("mainline") else name
                # The last one takes the spinlock, for which there is a stand-in.
                if op in ("empty", "lockref_put_or_lock_last") or "LSE only" in name:
                    continue
                kernels = counts["pair" if op.endswith("get_put") else shape][op][column][path]
                empty = found["empty", shape, name] - op.endswith("get_put")
                self.assertEqual(total - empty, kernels, (path, op, shape, name))
                compared += 1
            self.assertGreater(compared, 90)

    @on_both_paths
    def test_finds_a_planted_slowdown_and_none_between_equals(self, path):
        found = self.json(path, program("slow", SLOW))
        self.assertEqual((found["atomics"], found["emulated"]), (path, not host.native_arm64()))
        rows = found["results"]
        planted = [r for r in rows if (r["candidate"], r["operation"]) == ("plain C", "inc")]
        self.assertEqual([row["verdict"] for row in planted], ["slower"] * 2)
        # Each verdict may be wrong once in a hundred times.
        equals = Counter(row["verdict"] for row in rows if row["candidate"] == "mainline again")
        self.assertGreater(equals["no difference"], 25)
        self.assertLessEqual(equals["faster"] + equals["slower"], 1)
        self.assertEqual(any(row["candidate"] == "LSE only" for row in rows), path == "LSE")
        self.assertIn("working set", {row["shape"] for row in rows})
        if len(os.sched_getaffinity(0)) > 1:
            retries = {r["candidate"]: r["retries"] for r in rows if r["retries"] is not None}
            self.assertEqual((len(retries), retries["series, bound 1"]), (5, 0))

    def test_a_wrong_count_is_an_error(self):
        lost = "#include <linux/atomic.h>\n#define raw_atomic_fetch_add_relaxed(i, v) 5\n"
        result = emulate("LSE", program("lossy", lost), "--quick")
        self.assertIn("plain C left 1000000 after inc, not 1000001", result.stderr)
        self.assertEqual((result.returncode, result.stdout), (1, ""))

    def test_the_table_and_bad_options(self):
        table = emulate("LSE", program(), "--quick", "--ll-sc").stdout
        self.assertRegex(table, r"^CPU: .*Neoverse-N1.*\nAtomics:  LL/SC\nCompiler: .*\nSeries: ")
        self.assertEqual("EMULATED" in table, not host.native_arm64())
        self.assertRegex(
            table, r"\n  series +[\d.]+ .* \([\d.]+ - [\d.]+\) (faster|slower|no diff)"
        )
        result = emulate("LSE", program(), "--fast")
        self.assertIn("unknown option --fast", result.stderr)
        self.assertEqual((result.returncode, result.stdout), (2, ""))

    def test_a_system_that_forbids_patching(self):
        script = "step refused /neighbours mdwe /usual --check\n"
        script += "step ll_sc sh -c '/neighbours mdwe /usual --check --ll-sc | tail -1'"
        log = boot(DEMO, "LSE", "mdwe", script, program(), guest_program(DEMO, "neighbours"))
        self.assertRegex(log.result("refused")[1], "does not let a program patch its own code")
        self.assertEqual(log.step("ll_sc").split(), ["lockref_get_put", "loop", "series"])
