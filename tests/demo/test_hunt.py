# SPDX-License-Identifier: GPL-2.0
"""make hunt, on the demo's kernel and a module with a leak on an error path."""

import contextlib
import io
import json
from dataclasses import replace

from harness import host
from harness.host import ROOT
from harness.kernel import hunt
from harness.kernel.build import build, guest_module

from ..helpers.common import DEMO
from ..helpers.ledger import rank, verdicts
from ..helpers.trees import InFolder, Sandboxed

RELOAD = "insmod /planted.ko; rmmod planted"


class Hunt(InFolder):
    def test_the_planted_leak_and_its_allocation_are_named_and_can_be_repeated(self):
        module, path = guest_module(build(DEMO), "planted"), self.tmp / "hunt.json"
        outcomes = hunt.hunt_all(DEMO, [hunt.Target("test", "", "", RELOAD)], [module])
        with contextlib.redirect_stdout(io.StringIO()):
            with self.assertRaisesRegex(host.Error, "findings are not in"):
                hunt.conclude(DEMO, outcomes, set(), path)
            result = json.loads(path.read_text())
            hunt.conclude(DEMO, outcomes, set(result["findings"]), path)
        self.assertGreater(result["targets"][0]["allocations"], 20)
        bug = result["findings"]["planted_probe<planted_init"]
        self.assertEqual((bug["object"], len(bug["faults"])), ("kobject firmware", 1))
        self.assertRegex(" ".join(bug["faults"][0]["frames"]), "planted_buffer")

        again = verdicts("again", "", {"it": bug["faults"][0]["repeat"]}, module, smp=1)["it"]
        self.assertEqual(rank("planted_probe", again), 1, again["log"])

    def test_a_guest_that_crashes_is_resumed_at_the_next_allocation(self):
        crash = "echo EXCEPTION > /sys/kernel/debug/provoke-crash/DIRECT"
        command = f"mkdir /tmp/a 2>&1 | grep -q memory && {crash}; rmdir /tmp/a"
        outcome = hunt.hunt(build(DEMO), hunt.Target("crash", "", "", command), [])
        self.assertRegex(outcome.stops[0], r"allocation \d+: Unable to handle kernel")
        self.assertEqual((outcome.problems, len(outcome.logs)), ([], len(outcome.stops) + 1))


class Targets(Sandboxed):
    def read(self, data):
        (self.tmp / "targets").write_bytes(data)
        return hunt.read_targets(self.tmp / "targets")

    def test_ours_are_at_least_50_however_they_are_saved(self):
        data = (ROOT / "hunt/targets").read_bytes()
        self.assertGreaterEqual(len(self.read(data)), 50)
        self.assertEqual(self.read(b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n")), self.read(data))

    def test_a_command_may_have_a_pipe(self):
        self.assertEqual(self.read(b"a||| ls | wc")[0].command, "ls | wc")

    def test_a_bad_table_is_refused_by_its_line(self):
        for data, message in (
            (b"#\na | true", "line 2: write"),
            (b"../a ||| true", "line 1: write"),
            (b"a ||| x\na ||| y", "line 2: there is already"),
            (b"# none", "has no target"),
            ("a ||| x".encode("utf-16"), "not UTF-8"),
        ):
            self.assertRaisesRegex(host.Error, message, self.read, data)

    def test_only_has_to_name_a_target(self):
        for fields in ({"only": ("none",)}, {"only": ("nvme",), "module": self.tmp}):
            with self.assertRaisesRegex(host.Error, "ONLY= names no target"):
                hunt.main(replace(self.settings, **fields))
