# SPDX-License-Identifier: GPL-2.0
"""make hunt and make shell, on the demo's kernel and modules with faulty error paths."""

import contextlib
import functools
import io
import json
import re
import sys
from dataclasses import replace
from unittest import mock

from harness import host
from harness.host import ROOT
from harness.kernel import console, hunt, module
from harness.kernel.build import build, guest_module

from ..helpers.common import DEMO, SETTINGS
from ..helpers.ledger import rank, verdicts
from ..helpers.trees import InFolder

SOURCE = ROOT / "guest/modules/mishaps/mishaps.c"
FILES = (ROOT / "hunt",)
KERNEL = replace(DEMO, settings=replace(SETTINGS, module=SOURCE.parent, files=FILES))
# What the table has to call the finding of each mishap.
KINDS = {
    **{"crash": "crash", "warning": "warning", "broken": "broken", "wait": "hang"},
    **{"page": "leak", "loop": "leak"},
}


def target(name):
    command = f"echo {name} >/sys/module/mishaps/parameters/run"
    return hunt.Target(name, "", "insmod /mishaps.ko", command)


def line(mark):
    """Return the place of a comment in the module."""
    lines = SOURCE.read_text().splitlines()
    return f"{SOURCE}:{next(n for n, text in enumerate(lines, 1) if f'/* {mark} */' in text)}"


@functools.cache
def hunted():
    outcomes = hunt.hunt_all(KERNEL, [target(name) for name in KINDS], [])
    return {outcome.target: outcome for outcome in outcomes}, hunt.collect(KERNEL, outcomes)


def finding(name):
    (found,) = (bug for bug in hunted()[1].values() if bug["targets"] == [name])
    return found


class Hunt(InFolder):
    def test_the_planted_leak_and_its_allocation_are_named_and_can_be_repeated(self):
        planted, path = guest_module(build(DEMO), "planted"), self.tmp / "hunt.json"
        reload = hunt.Target("test", "", "", "insmod /planted.ko; rmmod planted")
        outcomes = hunt.hunt_all(DEMO, [reload], [planted])
        with contextlib.redirect_stdout(io.StringIO()):
            with self.assertRaisesRegex(host.Error, "findings are not in"):
                hunt.conclude(DEMO, outcomes, set(), path)
            result = json.loads(path.read_text())
            hunt.conclude(DEMO, outcomes, set(result["findings"]), path)
        self.assertGreater(result["targets"][0]["allocations"], 20)
        self.assertCountEqual(map(str, self.tmp.glob("logs/*")), result["targets"][0]["logs"])
        bug = result["findings"]["planted_probe<planted_init"]
        self.assertEqual((bug["object"], len(bug["faults"])), ("kobject firmware", 1))
        self.assertRegex(" ".join(bug["faults"][0]["frames"]), "planted_buffer")

        again = verdicts("again", "", {"it": bug["faults"][0]["repeat"]}, planted, smp=1)["it"]
        self.assertEqual(rank("planted_probe", again), 1, again["log"])

    def test_each_mishap_is_one_finding_with_its_line_and_its_allocation(self):
        for name, kind in KINDS.items():
            with self.subTest(name):
                bug = finding(name)
                self.assertEqual(bug["what"], kind)
                self.assertEqual(bug["where"], f"mishap_{name}() at {line(name)}")
                self.assertIn(f"mishap_{name}() at {SOURCE}:", bug["faults"][0]["where"])

    def test_a_guest_that_stops_is_resumed_at_the_next_allocation(self):
        for name, outcome in hunted()[0].items():
            self.assertEqual((outcome.problems, len(outcome.logs)), ([], len(outcome.stops) + 1))
            self.assertEqual(bool(outcome.stops), name in ("crash", "broken", "wait"), name)

    def test_a_driver_is_a_finding_until_it_gets_a_device(self):
        self.assertIn("never ran", hunted()[1]["unprobed:platform:mishaps"]["title"])
        once = "echo mishaps >/sys/bus/platform/devices/gpio-keys/driver_override"
        once += "; echo gpio-keys >/sys/bus/platform/drivers/gpio-keys/unbind"
        bound = hunt.Target("bound", "", once, "insmod /mishaps.ko; rmmod mishaps")
        drivers = hunt.probes.results(hunt.run(hunt.probes.guest_for(KERNEL, bound, [])))
        self.assertEqual(drivers, {"platform:mishaps": [0]})

    def test_a_program_that_only_sleeps_is_no_finding(self):
        command = "mkdir /tmp/a || sleep 9999; rmdir /tmp/a"
        guest = hunt.guest_for(DEMO, hunt.Target("", "", "", command), [], "asleep", "--faults")
        self.assertRegex(hunt.why_it_stopped(hunt.run(guest))[0], r"sleeps in \w*nanosleep")
        self.assertEqual(hunt.collect(DEMO, [hunt.Outcome("", logs=[str(guest.log_path)])]), {})


class Shell(InFolder):
    def piped(self, commands, target=None):
        stdin = io.TextIOWrapper(io.BytesIO(commands.encode()))
        with (self.tmp / "out").open("w") as out, contextlib.redirect_stdout(out):
            with mock.patch.object(sys, "stdin", stdin):
                status = console.run(KERNEL, target)
        return status, (self.tmp / "out").read_text(errors="replace")

    def test_the_repeat_line_of_a_crash_works_in_its_targets_guest(self):
        status, output = self.piped(finding("crash")["faults"][0]["repeat"], target("crash"))
        self.assertEqual(status, 1)
        self.assertIn(f"in: mishap_crash() at {line('crash')}\n", output)

    def test_the_status_is_that_of_check_and_an_init_function_has_its_line(self):
        repeat = "\ufeffrefcount_repeat.sh --runs 2 sh -c '{}'\r\n".format
        idle = hunt.Target("idle", "", "", "true")
        status, output = self.piped(repeat("insmod /mishaps.ko leak=1; rmmod mishaps"), idle)
        self.assertEqual(status, 1)
        self.assertRegex(output, rf"mishaps_init\s\({re.escape(line('init'))}\)")
        self.assertEqual(self.piped(repeat("test -s /hunt/targets"), idle)[0], 0)
        self.assertEqual(self.piped("true")[0], 2)


class Building(InFolder):
    def build(self, files):
        """Build the folder "my driver", and check that nothing is written beside the sources."""
        for name, text in files.items():
            host.write_if_changed(self.tmp / name, text.encode())
        before = sorted(self.tmp.rglob("*"))
        kernel = replace(DEMO, settings=replace(SETTINGS, module=self.tmp / "my driver"))
        self.addCleanup(module.users_modules.cache_clear)
        try:
            with mock.patch.object(module, "build", lambda _: build(DEMO)):
                return module.users_modules(kernel)
        finally:
            self.assertEqual(sorted(self.tmp.rglob("*")), before)

    def test_headers_are_found_outside_the_folder_and_a_missing_symbol_is_named(self):
        files = {
            "my driver/Kbuild": "obj-m := it.o\nccflags-y := -I$(src)/../include\n",
            "my driver/it.c": '#include "../a.h"\n#include <b.h>\nint init_module(void) { A(); }\n',
            "a.h": '#include <linux/module.h>\nMODULE_LICENSE("GPL");\n#define A() return absent()',
            "include/b.h": "int absent(void);\n",
        }
        with self.assertRaisesRegex(host.Error, r"(?s)absent.*undefined.*OPTIONS="):
            self.build(files)

    def test_an_object_outside_the_folder_is_refused(self):
        files = {"my driver/Kbuild": "obj-m := it.o\nit-y := ../lib/x.o\n", "lib/x.c": "int x;\n"}
        with self.assertRaisesRegex(host.Error, "x.o is outside MODULE="):
            self.build(files)
