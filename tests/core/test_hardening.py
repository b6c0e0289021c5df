# SPDX-License-Identifier: GPL-2.0
"""With CONFIG_BUG_ON_DATA_CORRUPTION, a failed check ends as it does on the base's own mainline."""

import functools
import re
import unittest
from dataclasses import replace

from harness.kernel import judge, kernels, source
from harness.kernel.build import Kernel, build, module_sources, modules
from harness.kernel.guest import Guest

from ..helpers.common import SETTINGS, on_both_paths, show
from ..helpers.kernels import COMMON, HARDENED, core_with_kunit
from ..helpers.suites import KUNIT, SUITES, check_ktap

DIED = -1  # see guest/modules/edges/edges.c
EDGE = re.compile(r"(?s)edges: (\w+) from (\S+), try (\d)\n(.*?)edges: returns (\S+), leaves (\S+)")
OOPS = r"(?s)use-after-free\.\n.*kernel BUG at \S+\.c:\d+!\n.*Internal error: Oops - BUG"


@functools.cache
def hardened():
    return "BUG_ON_DATA_CORRUPTION" in show(source.mainline(SETTINGS), "lib/refcount.c")


def is_fatal(trigger):
    return hardened() and "use-after-free" in judge.EXPECTED.get(trigger, [""])[0]


def core():
    kernel = core_with_kunit()[0]
    own = replace(kernel, name="core-corruption", fragments=("matrix/corruption",))
    return own if hardened() else kernel


def series():
    """Where the option means nothing to refcount_t, it is not worth two kernels of its own."""
    own = Kernel(SETTINGS, "corruption", (*kernels.TESTED, "matrix/corruption"))
    return own if hardened() else HARDENED


def edges_modules(kernel):
    """Two of them bring their own header and their own lib/refcount.c."""
    edges = module_sources("edges")["edges.c"].decode()
    files = {"trap.c": edges, "call.c": f"#undef CONFIG_ARCH_HAS_REFCOUNT\n{edges}"}
    files["Kbuild"] = "obj-m := mainline.o fixes.o call.o trap.o\n"
    for name in ("mainline", "fixes"):
        commit = source.commit_of(SETTINGS, name)
        library = re.sub(r"EXPORT_SYMBOL.*", "", show(commit, "lib/refcount.c"))
        files |= {f"{name}.c": library + edges, f"{name}/linux/refcount.h": show(commit, COMMON)}
        files["Kbuild"] += f"$(obj)/{name}.o: NOSTDINC_FLAGS += -I$(src)/{name}\n"
    return modules(build(kernel), "edges", {name: text.encode() for name, text in files.items()})


def survived(kernel, path, name, script, *files, append=""):
    """Return the log of a guest that may oops, but runs to its end."""
    log = Guest(kernel, path, name, script, files, append, timeout=400).run()
    judge.check_implementation(log, path, fast=True)
    assert log.text.count("\n@@ end\n") == 1 and "Kernel panic" not in log.text, log.where
    return log


class Checks:
    """For a test case that has kernel()."""

    @on_both_paths
    def test_each_edge_ends_as_on_mainline(self, path):
        files = edges_modules(kernel := self.kernel())
        script = "\n".join(f"step {file.stem} insmod {file.name}" for file in files)
        log = survived(kernel, path, "edges", script, *files)
        found = {file.stem: EDGE.findall(log.step(file.stem)) for file in files}
        ends = {
            name: {(op, int(start), n): (int(ret), left) for op, start, n, _, ret, left in rows}
            for name, rows in found.items()
        }
        self.assertEqual(len(ends["mainline"]), 9 * 7 * 2)
        self.assertEqual(ends["call"], ends["fixes"])
        self.assertEqual(ends["trap"], ends["fixes"])
        deaths = {case: end for case, end in ends["mainline"].items() if end[0] == DIED}
        self.assertLessEqual(deaths.items(), ends["trap"].items())
        self.assertEqual(("dec_and_test", judge.SATURATED, "1") in deaths, hardened())
        self.assertEqual(bool(deaths), hardened())
        for name in ("call", "trap"):
            for op, start, _, text, ret, _ in found[name]:
                self.assertEqual(bool(re.search(OOPS, text)), int(ret) == DIED, (name, op, start))
                if int(ret) == DIED:
                    self.assertRegex(text, rf"(?s)Call trace:.*\n edge_{op}\+")
                    trapped = name == "trap" and op not in ("not_one", "locking_put")
                    self.assertRegex(text, rf"\npc : {f'edge_{op}' if trapped else 'refcount_'}")
                    self.assertEqual(text.count("Internal error"), 1)
        print(f"{len(deaths)} of {len(ends['mainline'])} die on mainline ...", end=" ")

    @on_both_paths
    def test_suites_and_lkdtm(self, path):
        kernel = build(self.kernel())
        folder = kernel.src / "tools/testing/selftests/lkdtm"
        suites = [f for name in SUITES if (f := kernel.out / f"lib/tests/{name}.ko").exists()]
        script = "".join(f"step {file.stem} insmod {file.name}\n" for file in suites)
        # After any BUG(), arm64 warns of the state in which that left the CPU. So those go last.
        script += "".join(f"step {n} fire {n}\n" for n in sorted(judge.TRIGGERS, key=is_fatal))
        for n in judge.TRIGGERS:
            script += f"ln -s run.sh {n}.sh; step selftest-{n} sh -c './{n}.sh | tail -1'\n"
        files = (*suites, folder / "run.sh", folder / "tests.txt")
        append = f"{KUNIT} refcount_trap_kunit.at_init"
        log = survived(kernel, path, "suites", script, *files, append=append)
        for text in (log.boot, *(log.step(file.stem) for file in suites)):
            check_ktap(self, kernel, text)
        for suite in ("refcount", "refcount_race", "refcount_trap", "lockref"):
            self.assertRegex(log.text, rf"\nok \d+ {suite}\n")

        for verdict in judge.judge(log, path, echoes=kernel.tree != "core"):
            name, text = verdict.trigger, log.result(verdict.trigger)[1]
            self.assertRegex(log.step(f"selftest-{name}"), rf"(?m)^{name}: saw '.*': ok$")
            if hardened() and name == judge.RACE:
                self.assertEqual(verdict.count, "saturated")
                self.assertCountEqual(verdict.warnings, [judge.OVERFLOW, judge.HIT_ZERO])
            elif is_fatal(name):
                self.assertEqual(verdict.warnings, [judge.EXPECTED[name][0]])
                self.assertRegex(text, rf"{OOPS}.*\npc : (lkdtm_{name}|widget_owner)\b")
            else:
                self.assertEqual(verdict.problem, "", name)


class Core(Checks, unittest.TestCase):
    kernel = staticmethod(core)


class Series(Checks, unittest.TestCase):
    kernel = staticmethod(series)

    @on_both_paths
    def test_each_event_is_counted_and_the_panic_option_still_panics(self, path):
        echo = "REFCOUNT_DEC_AND_TEST_SATURATED"
        script = f"""
            for n in 1 2 3; do step put$n fire {judge.EXTRA_PUT}; done
            echo 1 > /proc/sys/kernel/panic_on_refcount_uaf
            step echo fire {echo}
            cd /sys/kernel/refcount; step counts grep . sub_uaf already_saturated
            step last fire {judge.EXTRA_PUT}
        """
        log = Guest(series(), path, "panic", script).run()
        for step in ("put1", "put2", "put3", "echo"):
            self.assertEqual(bool(re.search(OOPS, log.result(step)[1])), hardened(), step)
        self.assertRegex(log.step("counts"), r"(?s)sub_uaf:3\n.*already_saturated:1\n")
        whole = r"(?s)held 0 .*pc : widget_owner.*Kernel panic .*panic_on_refcount_uaf is set"
        self.assertRegex(log.text.partition("@@ step last")[2], whole)
