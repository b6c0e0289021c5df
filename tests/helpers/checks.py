# SPDX-License-Identifier: GPL-2.0
"""Checks that run on the demo kernel, and again on kernels of the matrix."""

import contextlib
import functools
import io
import re
import textwrap
from collections import Counter
from pathlib import Path
from unittest import mock

from harness import host
from harness.bench import hwbench
from harness.kernel import judge, soak, source
from harness.kernel.build import Kernel
from harness.kernel.guest import boot
from harness.kernel.log import SPLAT
from harness.settings import CPUS

from .common import DEMO, PRELUDE, SETTINGS, TRACING, on_both_paths, probe

FOLDER = SETTINGS.cache / SETTINGS.base / "build/hwbench"


def check_helpers(case, kernel):
    """The functions in lib/refcount.c report the old value, and trace their caller as the site."""
    script = f"""{PRELUDE}
        echo 1 > {TRACING}/events/refcount/enable
        insmod failed_checks.ko bug=helpers
        echo 0 > {TRACING}/tracing_on
        step trace grep -E 'kind=|failed_checks' {TRACING}/trace
    """
    trace = boot(kernel, "LSE", "helpers", script, probe(kernel)).step("trace")
    events = re.findall(r"kind=sub_uaf site=(\w+)[.+].* old=(\S+) old_known=1", trace)
    case.assertEqual([old for _, old in events], ["-1", "-2", "-3", "-4", "0"])
    traced = "op=put operand=1 old=0 site=put_and_wait_for_mutex" in trace
    case.assertEqual(traced, kernel.has("DEBUG_REFCOUNT_EVENTS"), trace)


def run_soak(kernel, paths, seconds, append=""):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        return soak.soak(kernel, paths, seconds, append), printed.getvalue()


def check_soak(case, kernel, seconds, append=""):
    # Every stressor has to pass here, so mainline is not worth building.
    with mock.patch.object(soak.kernels, "unpatched", side_effect=AssertionError(kernel.out)):
        problems, table = run_soak(kernel, list(CPUS), seconds, append)
    case.assertEqual(problems, [], table)
    for name in soak.STRESSORS:
        case.assertRegex(table, rf"\| {name} .*pass \(")


def objects(names):
    return {str(Path(name).with_suffix(".o")) for name in names if name.endswith((".c", ".S"))}


def check_resolved(case, kernel, targets):
    """In place of a link: what the series refers to, it has defined by now. Return that."""
    listing = host.run("aarch64-linux-gnu-nm", *targets, cwd=kernel.out)
    names = re.findall(r"(?m) (\w) (\w*(?:refcount|REFCOUNT|lockref|ledger|_lse_)\w*)$", listing)
    defined = {name for kind, name in names if kind != "U"}
    case.assertEqual({name for _, name in names} - defined, set())
    return defined


def check_defconfig(case, settings):
    """The options of the tests pull in headers that can hide a missing one, so go twice."""
    touched = objects(source.touched(source.patches(settings.patch_dir)))
    optional = "kunit|_test|lkdtm|refcount_(trace|ledger)|fault-inject"
    plain = [name for name in touched if not re.search(optional, name)]
    everything = ("fast", "lse-only", "all-options")
    for name, fragments, targets in (("", ("fast",), plain), ("-all", everything, touched)):
        kernel = Kernel(
            settings, f"defconfig{name}", fragments, settings.compiler, preset="defconfig"
        )
        kernel.configure()
        kernel.make("KCFLAGS=-Werror", *targets)
        case.assertIn("refcount_warn_saturate", check_resolved(case, kernel, targets))


@functools.cache
def refcount_bench(name="usual", header=""):
    """The header goes into the plain C candidate."""
    host.write_if_changed(FOLDER / f"{name}.h", header.encode())
    flags = hwbench.FLAGS | ({"plain_c": f"-include {FOLDER}/{name}.h"} if header else {})
    hwbench.link(SETTINGS, FOLDER / name, flags)
    return FOLDER / name


class Recipe:
    """Run the commands of the kernel's documentation as they stand there."""

    kernel, append = DEMO, ""

    def follow(self, path, trigger):
        page = (self.kernel.src / "Documentation/core-api/refcount-debugging.rst").read_text()
        blocks = re.findall(r"(?m)(?:^  # .*\n)+", page)
        block = next(block for block in blocks if trigger in block)
        commands = textwrap.dedent(block).replace("\n# ", "\n").removeprefix("# ")
        # The user has just had the warning.
        script = f"fire {trigger}\nrecipe() {{\n{commands}}}\nstep recipe recipe"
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
        self.assertEqual(len(SPLAT.findall(log.step("recipe"))), 1)

    def test_the_stacktrace_trigger_under_load(self):
        # Saving a stack takes references of its own, and so does slab_debug.
        script = f"""
            echo stacktrace > {TRACING}/events/refcount/refcount_change/trigger
            echo 1 > {TRACING}/events/refcount/enable
            for n in $(seq 20); do ls / | wc -l > /dev/null; done
            fire {judge.MISSING_PUT}
            echo 0 > {TRACING}/tracing_on
            step trace grep -A1 '=> widget_careless_user' {TRACING}/trace
        """
        log = boot(self.kernel, "LSE", "trigger", script, append="slab_debug=U")
        self.assertRegex(log.step("trace"), r"=> widget_careless_user\S*\n => widget_honest_user")
        self.assertNotRegex(log.text, SPLAT)
