# SPDX-License-Identifier: GPL-2.0
"""scripts/refcount_blame.py on saved dumps, in every dress that a log can give them."""

import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import unittest
import zlib
from pathlib import Path

from harness.host import ROOT

from ..helpers.common import DEMO
from ..helpers.ledger import BUGS

DUMPS = {
    bug: (ROOT / f"tests/data/ledger-{bug}.log").read_bytes().splitlines(keepends=True)
    for bug in ("mq_notify", "keyring", "ping")
}
DRESSES = (
    lambda line: line.replace(b"\n", b"\r\n"),
    lambda line: b"[   12.345678][   T77] " + line,
    lambda line: b"Dec 29 08:00:00 box kernel: " + line,
    lambda line: b"4,1234,5678901,-,caller=T1;" + line,
    lambda line: b"\x1b[33m" + line.replace(b"\n", b"\x1b[0m\r\r\n"),
    lambda line: line.replace(b"ledger: ", b"ledger: \x1b[0m\x1b[1m"),
    lambda line: line.replace(b"\n", b"root@box:~# \xff\xfe\n"),
)
REPORT = "begin version=3 report rounds=0 dropped=0 following=all"
LIFE = "life 01 {} count={:+} missed=+0 grown=+36 bytes=64 partial=0"
ENTRY = " < ".join(f"entry{n}+0x4/0x8" for n in range(4))


def command(*words):
    return [sys.executable, DEMO.src / "scripts/refcount_blame.py", *words]


def run(number, *texts):
    """Return the lines that a run of refcount_repeat.sh writes, with these in its dump."""
    texts = (f"{number:08x} {n} {text}" for n, text in enumerate((*texts, "end seen=9 omitted=0")))
    dump = (f"refcount_ledger: {text} #{zlib.crc32(text.encode()):08x}" for text in texts)
    lines = f"refcount_repeat: begin {number}.5", *dump, f"refcount_repeat: end {number}.5"
    return [f"{line}\n".encode() for line in lines]


def rank(bug, text):
    found = (n for n, part in enumerate(re.split(r"(?m)^#", text)) if re.search(BUGS[bug], part))
    return next(found, 0)


class Blame(unittest.TestCase):
    def blame(self, lines, *words, status=0):
        result = subprocess.run(command("-", *words), input=b"".join(lines), capture_output=True)
        self.assertEqual((result.returncode, result.stderr), (status, b""))
        return result.stdout.decode()

    def test_what_version_1_only_doubted_or_held_is_no_proof(self):
        for name, guilty in (("hang", "cad_pid"), ("keyring", "keyring")):
            data = (ROOT / f"tests/data/ledger-v1-{name}.log").read_bytes()
            found = json.loads(self.blame([data], "--json", "--check"))["findings"]
            self.assertEqual({each["proven"] for each in found}, {False})
            self.assertRegex("\n".join(" < ".join(each["suspect"]) for each in found), BUGS[guilty])

    def test_a_finding_in_a_dump_of_an_earlier_release_stands(self):
        for version, bug in ((1, "mq_notify"), (2, "ping")):
            data = (ROOT / f"tests/data/ledger-v{version}-{bug}.log").read_bytes()
            self.assertEqual(rank(bug, self.blame([data], "--check", status=1)), 1)

    def test_check_tells_a_finding_from_no_verdict(self):
        self.blame(DUMPS["ping"], "--check", status=1)
        self.blame(DUMPS["keyring"][:-1], "--check", status=2)

    def test_parts_in_any_order_and_an_earlier_boot(self):
        lines, boot = DUMPS["ping"], b"Booting Linux on physical CPU 0x0\n"
        with tempfile.TemporaryDirectory() as folder:
            parts = [Path(folder, str(n)) for n in range(len(lines))]
            for part, line in zip(parts, reversed(lines), strict=True):
                part.write_bytes(line)
            self.assertEqual(self.blame([], *parts), self.blame(lines))
        self.assertNotIn("earlier boot", self.blame([boot, b"Linux version 7.3\n", *lines]))
        self.assertIn("(in an earlier boot)", self.blame([boot, *lines, boot]))

    def test_a_reader_that_stops_early_gets_no_traceback(self):
        reader, writer = os.pipe()
        os.close(reader)
        with open(writer) as closed:
            words = command(ROOT / "tests/data/ledger-keyring.log")
            result = subprocess.run(words, stdout=closed, stderr=subprocess.PIPE)
        self.assertEqual((result.returncode, result.stderr), (-signal.SIGPIPE, b""))

    def test_dress_and_noise_change_nothing(self):
        for bug, lines in DUMPS.items():
            clean = self.blame(lines)
            self.assertEqual(rank(bug, clean), 1, clean)
            self.assertNotIn("cut short", clean)
            for seed, dress in enumerate(DRESSES):
                rng, mixed = random.Random(seed), []
                for line in lines:
                    # A console can print a message in part, and then again in full.
                    mixed += [rng.randbytes(rng.randrange(99)), line[: rng.randrange(len(line))]]
                    mixed += [b"\n", *[dress(line)] * rng.choice((1, 1, 2))]
                self.assertEqual(self.blame(mixed), clean, seed)

    def test_dumps_that_interleave(self):
        apart = self.blame(line for lines in DUMPS.values() for line in lines)
        self.assertNotIn(0, [rank(bug, apart) for bug in DUMPS])
        for seed in range(3):
            queues = [iter(lines) for lines in DUMPS.values()]
            turns = [n for n, lines in enumerate(DUMPS.values()) for _ in lines]
            random.Random(seed).shuffle(turns)
            mixed = self.blame(next(queues[n]) for n in turns)
            self.assertCountEqual(*(re.split(r"(?m)^#\d+", text) for text in (mixed, apart)))

    def test_a_cut_or_a_garbled_line_is_reported(self):
        for bug, lines in DUMPS.items():
            data, rng = b"".join(lines), random.Random(bug)
            for _ in range(8):
                at = rng.randrange(len(lines[0]), len(data) - 2)
                self.assertRegex(self.blame([data[:at]]), "^No verdict: .*cut short")
                self.assertIn("cut short", self.blame([data[:at], b"\n7\n", data[at + 2 :]]))
            self.assertEqual(rank(bug, self.blame(lines[:-1])), 1)

    def test_no_ledger_is_no_verdict(self):
        self.assertRegex(self.blame([]), "^No verdict: the log has no ledger")
        boot = b"refcount_ledger: following all counters\n"
        self.assertRegex(self.blame([boot], "--check", status=2), "on, and no check has failed")

    def test_the_three_outcomes_in_each_version_of_the_dump(self):
        for version, more in ((2, ""), (3, " missed=+0 grown=+36")):
            head = f"begin version={version} moved rounds=3 dropped=0 following=all"
            head += " runs=36 waited=7 timeouts=0" * (version > 2)
            life = f"life 01 moving count=+36{more} partial=0 kobject a partial=1 count=x"
            row = "+36 get site=1 lives=0 sig=0 at taker+0x4/0x8"
            clean, leak = run(1, head), run(2, head, life, row)
            failed = b"refcount_repeat: error: the command exits with 1.\n"
            for lines, status, text in (
                (clean, 0, "^No suspect"),
                ([b"".join(clean).rstrip()], 0, "^No suspect"),
                ([line.rstrip().ljust(200) + b"\n" for line in clean], 0, "^No suspect"),
                ([clean[0].rstrip() + b"eth0: up\n", *clean[1:]], 0, "^No suspect"),
                (leak, 1, "^#1  kobject a partial=1 count=x: its count rose"),
                ([failed, *leak], 1, "(?s)^#1 .*Note: the command exits"),
                (leak[:-1], 1, "Note: .* did not get to its end"),
                ([failed, *clean], 2, "^No verdict: the command exits"),
                ([*clean, leak[0], leak[-1]], 2, "^No verdict: the log lacks a dump"),
                ([*leak[:-2], leak[-1]], 2, "(?s)^No verdict: .*cut short.*#1"),
                (run(3, f"{head} dropped=4", life, row), 2, "was full, and lost 4"),
                (run(4, f"{head} timeouts=2"), 2, "^No verdict: .* for its lock.\n$"),
                (run(5, head, life.replace("partial=0", "partial=1"), row), 2, "more stacks"),
            ):
                self.assertRegex(self.blame(lines, "--check", status=status), text)

    def test_a_stack_whose_signature_ties_is_still_shown(self):
        rows = [f"+1 get site={n} lives=9 sig=5 at get{n}+0x4/0x8" for n in (1, 2)]
        rows.append(f"-1 put site=3 lives=9 sig={2**64 - 5:x} at put+0x4/0x8")
        head = "begin version=3 report rounds=0 dropped=0 following=all"
        life = "life 01 stuck count=+1 missed=+0 grown=+0 partial=0 dentry a"
        text = self.blame(run(1, head, life, *rows)[1:-1])
        self.assertCountEqual(re.findall(r"1 (?:get|put)  (\w+)", text), ["get1", "get2", "put"])

    def test_of_tied_gets_the_modules_comes_first(self):
        rows = ["+1 get site=1 lives=9 sig=5 at own+0x4/0x8 [driver]"]
        rows += ["+1 get site=2 lives=9 sig=5 at core+0x4/0x8"]
        rows += [f"-1 put site=3 lives=9 sig={2**64 - 5:x} at put+0x4/0x8"]
        for order in (rows, rows[::-1]):
            text = self.blame(run(1, REPORT, LIFE.format("stuck", 1), *order)[1:-1])
            self.assertRegex(text, r"^#1 .*\n +\+1 get  own\n")

    def test_the_put_that_failed_is_judged_by_the_healthy_lives_that_had_it(self):
        for first, last, guilty in ((9, 0, "last"), (0, 9, "first"), (0, 0, "first")):
            rows = (
                "+1 set site=1 lives=9 sig=7 at maker+0x4/0x8",
                f"-1 put site=2 lives={first} sig={first} at first+0x4/0x8",
                f"-1 put failed site=3 lives={last} sig={last} at last+0x4/0x8",
            )
            text = self.blame(run(1, REPORT, LIFE.format("failed", -1), *rows)[1:-1])
            self.assertRegex(text, rf"^#1  64-byte object made by maker\(\).*\n.* put  {guilty}\n")

    def test_a_get_that_ran_once_does_not_explain_a_steady_rise(self):
        head = "begin version=3 moved rounds=3 runs=36 waited=7 dropped=0 following=all"
        rows = [f"+{n} get site={n} lives=0 sig=0 at get{n}+0x4/0x8" for n in (1, 36)]
        text = self.blame(run(1, head, LIFE.format("moving", 37), *rows))
        self.assertRegex(text, r"^#1 .*\n +\+36 get")

    def test_hooks_are_blamed_only_for_a_move_that_the_counter_has_and_the_totals_lack(self):
        head = "begin version=3 moved rounds=3 runs=36 waited=7 dropped=0 following=all"
        life = "life 01 moving count={:+} missed={:+} grown={:+} bytes=64 partial=0"
        for sign in (1, -1):
            for count, missed, status, text in (
                (0, 36, 2, "^No verdict: operations that have no hook"),
                (-5, 0, 0, "^No suspect.*\nNote: not judged"),
                (5, 0, 0, "^No suspect.*\nNote: not judged"),
                (30, 0, 1, "^#1 .*its count (rose|fell)"),
            ):
                row = f"{count * sign:+} get site=1 lives=0 sig=0 at taker+0x4/0x8"
                lines = run(1, head, life.format(count * sign, missed * sign, 36 * sign), row)
                self.assertRegex(self.blame(lines, "--check", status=status), text)

    def test_its_time_is_linear_in_the_findings(self):
        def seconds(count):
            head = "begin version=3 moved rounds=3 runs=36 waited=7 dropped=0 following=all"
            row = "+1 set site={0} lives=0 sig=0 at make{0}+0x4/0x8 < probe{0}+0x4/0x8 < " + ENTRY
            lines = (
                text for n in range(count) for text in (LIFE.format("piling", 1), row.format(n))
            )
            before = os.times().children_user
            self.assertIn(f"#{count} ", self.blame(run(1, head, *lines)))
            return os.times().children_user - before

        self.assertLess(seconds(4000), 8 * seconds(1000))

    def test_a_copy_of_the_script_alone_says_why_it_has_no_lines(self):
        with tempfile.TemporaryDirectory() as folder:
            words = command(ROOT / "tests/data/ledger-ping.log", sys.executable)
            words[1] = shutil.copy(words[1], folder)
            result = subprocess.run(words, capture_output=True, text=True, check=True)
        self.assertRegex(result.stderr, "^refcount_blame: no lines, as .*faddr2line")

    def test_a_missing_file_is_named(self):
        result = subprocess.run(command("no such log"), capture_output=True, text=True)
        self.assertEqual(result.returncode, 2)
        self.assertIn("no such log", result.stderr)

    def measure(self, megabytes):
        """Return the seconds and the KB that it takes, with noise that has no line ends."""
        with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("wb") as log:
            log.writelines([b"eth0: link is up, refcount_ledger: none " * 25_000] * megabytes)
            log.writelines(DUMPS["mq_notify"])
            log.flush()
            start, child = time.monotonic(), subprocess.Popen(command(log.name), stdout=-1)
            self.assertEqual(rank("mq_notify", child.stdout.read().decode()), 1)
            usage = os.wait4(child.pid, 0)[2]
            child.stdout.close()
            child.wait()
        return time.monotonic() - start, usage.ru_maxrss

    def test_100_megabytes(self):
        (_, little), (seconds, much) = self.measure(5), self.measure(100)
        self.assertLess(seconds, 10)
        self.assertLess(much, little + 5000)
