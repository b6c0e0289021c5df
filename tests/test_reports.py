# SPDX-License-Identifier: GPL-2.0
"""What a report says, from the trap and from the call, and where it leads."""

import re
import subprocess
import textwrap
import unittest
from collections import Counter

from harness import host, judge
from harness.guest import Guest, program
from harness.host import ROOT, Error
from harness.settings import CPUS

from .support import COMPILERS, DEMO, SPLAT, TRACING, boot, frames, on_both_paths, probe

PAUTH = "max,pauth-impdef=on"
PRELUDE = f"""
    load() {{ insmod probe.ko bug=$1 && rmmod probe; }}
    again() {{ rearm; load $1; }}
    echo 1 > {TRACING}/events/refcount/refcount_saturate/enable
"""
COUNT = "/sys/kernel/refcount_saturate_count"


def commit(bugs, module, path="LSE", append="", kernel=DEMO):
    """Return the log of a guest that commits each bug with the warnings armed."""
    steps = "\n".join(f"step {bug} again {bug}" for bug in bugs)
    script = f"{PRELUDE}{steps}\nstep trace grep refcount_saturate {TRACING}/trace"
    return boot(kernel, path, "bugs", script, module, append=f"{Guest.append} {append}")


def check_helpers(case, kernel):
    """The functions in lib/refcount.c find their caller by counting frames."""
    script = f"{PRELUDE}insmod probe.ko bug=helpers; step trace cat {TRACING}/trace"
    trace = boot(kernel, "LSE", "helpers", script, probe(kernel)).step("trace")
    events = re.findall(r"kind=sub_uaf site=(\w+)[.+].* old=(\S+) old_known=1", trace)
    unlocked = [("helpers", str(-n)) for n in range(1, 5)]
    case.assertEqual(events, [*unlocked, ("put_and_wait_for_mutex", "0")])


class Reports(unittest.TestCase):
    @on_both_paths
    def test_reports_from_a_module_that_is_not_gpl(self, path):
        script = f"""{PRELUDE}
            step clean cat /proc/sys/kernel/tainted {COUNT}
            step first load frameless
            step tainted cat /proc/sys/kernel/tainted {COUNT}
            step spent load frameless
            step other load init
            step rearmed again frameless
            step lkdtm fire REFCOUNT_DEC_ZERO
            step trace grep refcount_saturate {TRACING}/trace
            step count cat {COUNT}
            step user /neighbours brk
        """
        log = boot(DEMO, path, "reports", script, probe(DEMO), program(DEMO, "neighbours"))
        first = log.step("first")
        self.assertIn("module license 'Proprietary' taints kernel", first)
        self.assertRegex(first, r"counter at [0-9a-f]{16} held 0 \(0x00000000\)\n")
        self.assertRegex(first, r"\npc : probe_inc\+.*\nlr : frameless\+")
        self.assertRegex(first, judge.SYZKALLER)
        self.assertNotRegex(first, "brk|el1h_64_sync")
        taint_warn = 1 << 9
        states = [tuple(map(int, log.step(step).split())) for step in ("clean", "tainted")]
        self.assertEqual(
            [(taint & taint_warn, n) for taint, n in states], [(0, 0), (taint_warn, 1)]
        )

        warnings = {"first": [judge.FROM_ZERO], "spent": [], "other": [judge.HIT_ZERO]}
        for step, expected in {**warnings, "rearmed": [judge.FROM_ZERO]}.items():
            self.assertEqual(judge.warnings_in(log.step(step)), expected)
            self.assertIn(f"from 0: {judge.SATURATED}", log.step(step))
        self.assertRegex(log.step("other"), r"\npc : (probe_init|init_module)\+")

        kinds = re.findall(r"kind=(\w+) .* old=(\d) old_known=1", log.step("trace"))
        uaf, leak = ("add_uaf", "0"), ("dec_leak", "0")
        self.assertEqual(kinds, [uaf, uaf, leak, uaf, ("dec_leak", "1")])
        self.assertEqual(log.step("count"), "5\n")
        self.assertIn("site=lkdtm_REFCOUNT_DEC_ZERO+", log.step("trace"))
        self.assertEqual(log.step("user"), "signal 5 code 1\n")

    def test_a_count_that_is_idle_at_0_recovers(self):
        for fast in (True, False):
            log = commit(["idle"], probe(DEMO, fast))
            self.assertIn("probe: 100 naps", log.step("idle"))
            self.assertEqual(judge.warnings_in(log.step("idle")), [judge.UNDERFLOW] * 2)
            self.assertEqual(len(set(judge.WARNING.findall(log.step("idle")))), 2)
            self.assertEqual(log.step("trace").count("old=0 old_known=1"), 2)

    def test_an_out_of_line_put_names_its_caller(self):
        check_helpers(self, DEMO)

    def test_modules_that_were_built_earlier(self):
        log = commit(["old_call", "old_trap"], probe(DEMO))
        self.assertIn(f"from 0: {judge.SATURATED}", log.step("old_trap"))
        self.assertEqual(judge.warnings_in(log.step("old_trap")), [judge.FROM_ZERO])
        self.assertEqual(log.step("trace").count("old_known=0"), 6)
        # Each kind has a line and an offset of its own, as on mainline.
        lines, offsets = zip(*judge.WARNING.findall(log.step("old_call")), strict=True)
        self.assertEqual((len(set(lines)), len(set(offsets))), (6, 6))

    def test_a_brk_that_does_not_decode_is_an_oops(self):
        script = "step load insmod probe.ko bug=nonsense"
        log = Guest(DEMO, CPUS["LSE"], "nonsense", script, [probe(DEMO)]).run()
        self.assertEqual(judge.warnings_in(log.text), [])
        with self.assertRaisesRegex(Error, "Internal error: Oops - BRK: 00000000f2003c20"):
            log.check_complete()

    def test_the_kernels_script_decodes_the_right_line(self):
        lines = (ROOT / "guest/probe/bugs.c").read_text().splitlines()
        wanted = next(n for n, line in enumerate(lines, 1) if "test(&stale->holders" in line)
        for tools in COMPILERS:
            module = probe(DEMO, tools=tools)
            report = commit(["freed_slab"], module).step("freed_slab")
            script = DEMO.src / "scripts/decode_stacktrace.sh"
            decoded = subprocess.run(
                [script, DEMO.out / "vmlinux", "auto", module.parent],
                input=report[report.index("Call trace") :],
                env=host.environment(dict([tools.variable.split("=", 1)])),
                capture_output=True,
                text=True,
            ).stdout
            self.assertRegex(decoded, rf"release_three\S* \(.*bugs\.c:{wanted}\b", tools)


class CallTraces(unittest.TestCase):
    EXPECTED = {
        "frameless": ["probe_inc", "frameless"],
        "between_calls": ["between_calls"],
        "before_call": ["before_call"],
        "recursion": ["descend"] * 3 + ["recursion"],
        "after_recursion": ["ascend", "after_recursion"],
    }

    def test_have_every_caller_and_no_other(self):
        script = PRELUDE + "\n".join(f"step {bug} again {bug}" for bug in self.EXPECTED)
        for tools in COMPILERS:
            for cpu in (*CPUS.values(), PAUTH):
                log = Guest(DEMO, cpu, "traces", script, [probe(DEMO, tools=tools)]).run()
                self.assertEqual("detected: Address authentication" in log.boot, cpu == PAUTH)
                for bug, expected in self.EXPECTED.items():
                    found = frames(log.check_complete().step(bug))
                    own = found[: found.index("do_one_initcall") - 1]
                    self.assertEqual(own, expected, (tools, cpu, found))


class Objects(unittest.TestCase):
    def place(self, log, bug):
        """Return what follows the warning."""
        self.assertEqual(log.step(bug).count("WARNING: "), 1, bug)
        return re.search(r"(?s)---\[ end trace[^\n]*\ncounter at \S+ is in (.*)", log.step(bug))[1]

    def test_each_kind_of_memory(self):
        slab = r"slab gadget start \w+ pointer offset 24 size 96 allocated at "
        expected = {
            "frameless": r"counter\+0x0/\w+ \[probe\]",
            "on_stack": "this task's stack",
            "in_vmalloc": "vmalloc memory",
            "freed_page": "memory that no slab owns now",
            "freed_slab": rf"(?s){slab}new_gadget.*Free path:.*hasty_release",
            "reused_slab": rf"(?s){slab}reused_slab.*Free path:.*hasty_release",
        }
        for fast in (True, False):
            log = commit(expected, probe(DEMO, fast), append="slab_debug=U")
            for bug, pattern in expected.items():
                self.assertRegex(self.place(log, bug), pattern)
                self.assertEqual("pc : refcount_warn_saturate" in log.step(bug), not fast)

    def test_kfence_gives_both_stacks(self):
        log = commit(["freed_kfence"], probe(DEMO), append="kfence.sample_interval=1")
        pattern = r"(?s)slab gadget .*allocated at new_gadget.*Free path:.*hasty_release"
        self.assertIn("BUG: KFENCE: use-after-free", log.step("freed_kfence"))
        self.assertRegex(self.place(log, "freed_kfence"), pattern)


class Recipe(unittest.TestCase):
    """Run the commands of the kernel's documentation as they stand there."""

    kernel, append = DEMO, Guest.append

    def follow(self, path, trigger):
        page = (self.kernel.src / "Documentation/core-api/refcount-debugging.rst").read_text()
        blocks = re.findall(r"(?m)(?:^  # .*\n)+", page)
        block = next(block for block in blocks if trigger in block)
        commands = textwrap.dedent(block).replace("\n# ", "\n").removeprefix("# ")
        script = f"recipe() {{\n{commands}}}\nstep recipe recipe"
        log = boot(self.kernel, path, "recipe", script, append=self.append)
        self.assertNotIn("ptrval", log.step("recipe"))
        pattern = r"(?:op|kind)=(\w+) .*site=(\w+)[.+]"
        # The address may have had an earlier life.
        return re.findall(pattern, "op=set" + log.step("recipe").rpartition("op=set")[2]), log

    def unbalanced(self, events):
        net = Counter()
        for op, site in events:
            net[site] += 1 if op in ("set", "get") else -1
        return {site: n for site, n in net.items() if n}

    @on_both_paths
    def test_finds_the_extra_put(self, path):
        events, log = self.follow(path, judge.EXTRA_PUT)
        ops = ["set", "get", "get", "put", "put", "put", "sub_uaf"]
        self.assertEqual([op for op, _ in events], ops)
        self.assertEqual(self.unbalanced(events), {"widget_careless_user": -1})
        self.assertEqual(len(SPLAT.findall(log.text)), 1)

    @on_both_paths
    def test_finds_the_missing_put(self, path):
        events, log = self.follow(path, judge.MISSING_PUT)
        self.assertEqual(self.unbalanced(events), {"widget_careless_user": 1})
        self.assertNotRegex(log.text, SPLAT)

    def test_the_stacktrace_trigger_under_load(self):
        # Saving a stack takes references of its own, and so does slab_debug.
        script = f"""
            echo stacktrace > {TRACING}/events/refcount/refcount_change/trigger
            echo 1 > {TRACING}/events/refcount/enable
            for n in $(seq 20); do ls / | wc -l > /dev/null; done
            fire {judge.MISSING_PUT}
            echo 0 > {TRACING}/tracing_on
            step trace grep -A8 site=widget_careless_user {TRACING}/trace
        """
        log = boot(self.kernel, "LSE", "trigger", script, append=f"{Guest.append} slab_debug=U")
        self.assertRegex(log.step("trace"), r"=> widget_careless_user\S*\n => widget_honest_user")
        self.assertNotRegex(log.text, SPLAT)
