# SPDX-License-Identifier: GPL-2.0
"""The ledger in a guest, judged by what scripts/refcount_blame.py makes of the console's log."""

import functools
import os
import re
import shutil
import subprocess
import sys
import unittest

from harness import host
from harness.bench import measure
from harness.host import ROOT
from harness.kernel import judge
from harness.kernel.build import build, guest_module
from harness.kernel.guest import COUNTED, boot, program
from harness.table import table

from ..helpers.common import DEMO, SETTINGS, on_both_paths
from ..helpers.ledger import (
    IDLE_SKIPPED,
    LEDGER,
    THREE,
    blamed,
    check_solves,
    rank,
    suspects,
    verdicts,
)

UNBALANCED = ROOT / "guest/modules/unbalanced/unbalanced.c"
PLANT = "echo {} > /sys/module/planted/parameters/bug"
SETUP = (
    "insmod /planted.ko; mkdir /tmp/mount; mount -t tmpfs none /tmp/mount; touch /tmp/mount/file"
)
REPEAT = "refcount_repeat.sh --runs 2 --wait 0.2 --patience 0 sh -c '{}'"
# A bug of guest/modules/planted, and the fact and the object that its finding has to give.
REPEATED = {
    "old_kobject": ("moving", "kobject kernel"),
    "new_kobject": ("piling", "kobject child"),
    "extra_put": ("falling", "kobject planted"),
    "discard": ("discarded", "kobject discarded"),
    "net_device": ("moving", "net_device lo"),
    "module": ("moving", "module planted"),
    "pm_underflow": ("failed", "runtime_pm planted.0"),
    "runtime_pm": ("moving", "runtime_pm planted.0"),
    "inode": ("moving", "inode tmpfs:2"),
    "dentry": ("moving", "dentry file"),
}
INNOCENT = (
    "true",
    "ls -lR /sys/kernel /proc/sys/kernel",
    "cat /proc/self/maps /proc/1/stat /proc/meminfo",
    "ps; top -bn1",
    "insmod /reloadable.ko; rmmod reloadable",
    "insmod /planted.ko; rmmod planted",
    "mkdir /tmp/a; touch /tmp/a/b; mv /tmp/a/b /tmp/c; ln /tmp/c /tmp/a/d; rm -r /tmp/a /tmp/c",
    "mount -t tmpfs none /tmp/m; dd if=/dev/zero of=/tmp/m/f count=99; umount /tmp/m",
    "mount -t proc none /tmp/m; ls /tmp/m/1/; umount /tmp/m",
    "mount -t mqueue none /tmp/m; touch /tmp/m/q; rm /tmp/m/q; umount /tmp/m",
    "mount --bind /bin /tmp/m; /tmp/m/busybox true; umount /tmp/m",
    "mkfifo /tmp/p; echo > /tmp/p & cat /tmp/p; wait; rm /tmp/p",
    "unshare -n ifconfig lo up",
    "unshare -r -m -u -i -p -f true",
    "ifconfig lo down; ifconfig lo up",
    "ip addr add 10.1.0.1/24 dev lo; ip addr del 10.1.0.1/24 dev lo",
    "ip route add 10.2.0.0/24 dev lo; ip route del 10.2.0.0/24",
    "ping -c 1 127.0.0.1",
    "cd /sys/class/mem/null; echo on > power/control; echo auto > power/control; echo add > uevent",
    "/oldbugs keyring 3",
    "/oldbugs inotify 3",
    "/oldbugs load 3",
)
# The loads of the cost table in docs/ledger.md, and the compiler that it names.
LOADS = {
    "unix": "A round trip by unix socket",
    "tcp": "By TCP",
    "udp": "By UDP",
    "open_read_close": "Open, read and close",
    "fork_exit": "Fork and exit",
    "mixed": "Files, sockets, keys and processes",
}
DOCUMENTED = "12.2"
# Whether kref_put() is inlined is up to the compiler.
CARELESS = r"#1 .* a check failed.*\n +-1 put  (kref_put < )?careless_ioctl"


def module(name):
    return guest_module(build(DEMO), name)


def followed(kinds):
    """Only the newest base has these two."""
    return [kind for kind in kinds if SETTINGS.base == "7.3" or kind not in ("inode", "dentry")]


def dumps(text):
    return re.findall(r"(?ms)^refcount_ledger: \w{8} 0 begin.*? end seen=.*?\n", text)


class OldBugs(unittest.TestCase):
    @on_both_paths
    def test_three_are_solved(self, path):
        check_solves(self, DEMO, path, THREE)


class Rounds(unittest.TestCase):
    def test_a_bug_of_each_kind_is_the_only_finding(self):
        cases = {bug: REPEAT.format(PLANT.format(bug)) for bug in followed(REPEATED)}
        found = verdicts("rounds", SETUP, cases, module("planted"))
        for bug, verdict in found.items():
            with self.subTest(bug):
                facts = [
                    (each["state"], re.sub(r"child\d+", "child", each["object"]))
                    for each in verdict["findings"]
                ]
                self.assertEqual((verdict["problems"], facts), ([], [REPEATED[bug]]))
                self.assertEqual(rank(f"planted_{bug}", verdict), 1, verdict["log"])
        effects = found["new_kobject"]["findings"][0]["effects"]
        self.assertEqual([effect["object"] for effect in effects], ["kobject kernel"])

    def test_commands_without_bugs_have_no_finding(self):
        repeat = "refcount_repeat.sh --runs 2 sh -ec '({}) > /dev/null'"
        cases = {str(n): repeat.format(command) for n, command in enumerate(INNOCENT)}
        files = module("planted"), module("reloadable"), program(DEMO, "oldbugs")
        setup = "mkdir /tmp/m; ifconfig lo up"
        found = verdicts("innocent", setup, cases, *files, smp=1, accel=IDLE_SKIPPED, timeout=900)
        for n, verdict in found.items():
            with self.subTest(INNOCENT[int(n)]):
                self.assertEqual((verdict["problems"], suspects(verdict)), ([], []), verdict["log"])

    def test_a_module_that_leaks_at_each_load(self):
        reload = "insmod /unbalanced.ko leak=1; rmmod unbalanced"
        (found,) = verdicts(
            "reload", "", {"it": REPEAT.format(reload)}, module("unbalanced")
        ).values()
        self.assertEqual(rank("careless_ioctl", found), 1, found)
        self.assertEqual([row["total"] for row in found["findings"][0]["stacks"]], [10])

        lines = UNBALANCED.read_text().splitlines()
        culprit = next(n for n, line in enumerate(lines, 1) if "never dropped" in line)
        script = DEMO.src / "scripts/refcount_blame.py"
        env = dict([DEMO.compiler.variable.split("=", 1)])
        text = host.run(sys.executable, script, found["log"], module("unbalanced"), env=env)
        self.assertRegex(text, rf"careless_ioctl \(\S*unbalanced\.c:{culprit}\)")

    def test_only_what_grows_with_the_runs_is_a_finding_beside_other_work(self):
        def repeat(*bugs):
            return f"refcount_repeat.sh sh -c '{'; '.join(map(PLANT.format, bugs))}'"

        def beside(loop, command):
            return f"(n=0; while :; do {loop}; done) & {command}; kill $!"

        churn = "ls /proc > /tmp/churn; rm /tmp/churn; usleep 50000"
        cases = {
            "loan": repeat("loan"),
            "raw_put": repeat("raw_put"),
            "raw_get": repeat("raw_get"),
            "logger": beside(
                "n=$((n + 1)); echo > /tmp/log$n; usleep 300000", "refcount_repeat.sh true"
            ),
            "exits": "for n in $(seq 50); do usleep ${n}00000 & done; refcount_repeat.sh true",
            "seldom": beside(churn, repeat("seldom", "loan")),
        }
        found = verdicts("noise", SETUP, cases, module("planted"), smp=1, accel=IDLE_SKIPPED)
        self.assertRegex(found["raw_put"]["notes"][0], "no hook.*kobject planted")
        self.assertRegex(found["logger"]["notes"][0], "not judged")
        self.assertRegex(found["raw_get"]["problems"].pop(), "no hook move.*kobject planted")
        seldom = found["seldom"]["findings"].pop(0)
        self.assertRegex(
            seldom["title"], r"^kobject planted: .* in 60 runs, despite a rest of \d+ s"
        )
        self.assertIn(
            "planted_seldom", (stack["frames"][1].split("+")[0] for stack in seldom["stacks"])
        )
        for verdict in found.values():
            self.assertEqual((verdict["problems"], suspects(verdict)), ([], []), verdict["log"])

    def test_a_count_that_was_cleared_is_not_accused_when_another_holder_comes(self):
        # The command's loans end just before the first read, and others begin just after it.
        loan, rounds = PLANT.format("loan"), "/sys/kernel/debug/refcount/rounds"
        setup = f"""
            {SETUP}; echo all > {LEDGER}
            around() {{
                case "$*" in *{rounds}) [ -e /read ] || sleep 5;; *) command "$@"; return;; esac
                command "$@"; result=$?
                [ -e /read ] || for n in $(seq 6); do {loan}; done
                touch /read; return $result
            }}
            hooked() (
                cat() {{ around cat "$@"; }}; grep() {{ around grep "$@"; }}
                . /refcount_repeat.sh
            )
        """
        cases = {"judged": f"hooked --runs 2 --wait 0.2 sh -c '{loan}'", "later": f"cat {rounds}"}
        found = verdicts("cleared", setup, cases, module("planted"), smp=1, accel=IDLE_SKIPPED)
        self.assertEqual(rank("planted_loan", found["later"]), 1, found["later"]["log"])
        self.assertEqual((found["judged"]["problems"], suspects(found["judged"])), ([], []))

    def test_a_command_that_fails_is_never_clean_and_nor_is_a_second_run(self):
        leak = PLANT.format("old_kobject")
        cases = {
            "fails": REPEAT.format("false"),
            "holds": REPEAT.format(f"mkdir /tmp/first && {PLANT.format('module')}; false"),
            "leaks": REPEAT.format(f"{leak}; false"),
            "second": "refcount_repeat.sh --rounds 2 --runs 1 sleep 1 >/dev/null 2>&1 & sleep 1;"
            "refcount_repeat.sh true; wait",
            "named_run": f"echo '{leak}' > /bin/run; chmod +x /bin/run;"
            + REPEAT.replace("sh -c '{}'", "run"),
        }
        found = verdicts("failing", SETUP, cases, module("planted"))
        for case in ("fails", "holds"):
            self.assertRegex(found[case]["problems"][0], "^the command exits with 1")
            self.assertNotIn(True, [each["proven"] for each in found[case]["findings"]])
        self.assertEqual(rank("planted_module", found["holds"]), 1, found["holds"]["log"])
        self.assertRegex(found["leaks"]["notes"][0], "^the command exits with 1")
        self.assertRegex(found["second"]["problems"][0], "another refcount_repeat.sh is running")
        for case in ("leaks", "named_run"):
            self.assertEqual((found[case]["problems"], rank("old_kobject", found[case])), ([], 1))

    def test_bad_arguments_and_unlike_rounds_give_no_verdict(self):
        cases = {
            "number": "refcount_repeat.sh --rounds x true",
            "command": "refcount_repeat.sh no_such_command",
            "unlike": "refcount_repeat.sh --wait 0 mkdir /tmp/once",
        }
        found = verdicts("arguments", "", cases)
        causes = ("whole numbers", "no_such_command", "but the warm-up with 0")
        for case, cause in zip(cases, causes, strict=True):
            self.assertIn(cause, " ".join(found[case]["problems"]))


class Reports(unittest.TestCase):
    @staticmethod
    @functools.cache
    def found():
        holders = "/sys/kernel/debug/refcount/holders"
        ask = f"{PLANT}; echo {{}} > {holders}; cat {holders}"
        cases = {
            "recurring": "; ".join([f"for n in 1 2 3 4 5; do {PLANT.format('underflow')}", "done"]),
            "long": PLANT.format("many_stacks"),
            "kfence": PLANT.format("after_free"),
            "module": ask.format("module", "module planted"),
            "runtime_pm": ask.format("runtime_pm", "runtime_pm planted.0"),
            "nobody": f"echo nobody > {holders}; cat {holders}",
            "inode": f"{PLANT.format('inode')}; umount /tmp/mount",
            "dentry": f"mount -t tmpfs none /tmp/mount; touch /tmp/mount/file;"
            f"{PLANT.format('dentry')}; umount /tmp/mount",
            "holder": "echo 1 > /proc/sys/net/core/netdev_unregister_timeout_secs;"
            f"{PLANT.format('unregister')} & sleep 5",
        }
        append = "refcount_ledger=all kfence.sample_interval=1"
        # The console is as under "quiet", so the end marker needs a higher level.
        setup = f'{SETUP}; dmesg -n 4; log() {{ echo "<2>${{*#<2>}}" > /dev/kmsg; }}'
        return verdicts("reports", setup, cases, module("planted"), append=append)

    def test_a_bug_that_recurs_neither_floods_the_console_nor_silences_the_next(self):
        for case, count in (("recurring", 3), ("long", 1)):
            verdict = self.found()[case]
            self.assertEqual(len(dumps(verdict["log"].read_text())), count)
            self.assertEqual([each["state"] for each in verdict["findings"]], ["failed"])

    def test_a_console_dump_has_at_most_6_kb_and_begins_with_the_puts(self):
        verdict = self.found()["long"]
        (dump,) = dumps(verdict["log"].read_text())
        timestamps = len("[   12.345678][  T123] ") * dump.count("\n")
        self.assertIn(len(dump) + timestamps, range(4096, 6145))
        self.assertRegex(dump, r"end seen=1 omitted=[1-9]")
        self.assertEqual(rank("planted_many_stacks", verdict), 1, verdict)

    def test_kfence_prints_who_made_and_who_freed(self):
        text = self.found()["kfence"]["log"].read_text()
        self.assertRegex(text, r"(?s)BUG: KFENCE: use-after-free.* life \S+ accessed")
        self.assertRegex(text, r"(?s) set [^\n]*planted_maker.* free [^\n]*planted_after_free")

    def test_a_stuck_count_prints_its_holder_once(self):
        for case in followed(("inode", "dentry", "holder")):
            verdict = self.found()[case]
            self.assertEqual(rank(f"planted_{case}", verdict), 1, verdict["log"])
            self.assertEqual(verdict["findings"][0]["state"], "stuck")
        text = self.found()["holder"]["log"].read_text()
        self.assertGreater(text.count("waiting for stuck0 to become free"), 1)
        self.assertEqual(len(re.findall(r" life \S+ stuck .* net_device stuck0", text)), 1)

    def test_holders_by_name(self):
        for case in ("module", "runtime_pm"):
            self.assertEqual(rank(f"planted_{case}", self.found()[case]), 1)
        self.assertRegex(self.found()["nobody"]["problems"][0], "no object of that name")


class Control(unittest.TestCase):
    def test_a_module_that_comes_and_goes_after_the_warning_is_spent(self):
        script = f"""
            fire REFCOUNT_EXTRA_PUT
            step off cat {LEDGER}
            step choose sh -c 'echo no_such_function careless_probe > {LEDGER}'
            insmod unbalanced.ko; insmod reloadable.ko; step report rmmod unbalanced
            rmmod reloadable; insmod reloadable.ko
            step file cat {LEDGER}
            step stop sh -c 'echo off > {LEDGER}; insmod unbalanced.ko; rmmod unbalanced'
        """
        log, findings = blamed(script, "", module("unbalanced"), module("reloadable"))
        self.assertIn("refcount_ledger: off", log.step("off"))
        self.assertIn("no function is called no_such_function", log.step("choose"))
        self.assertNotIn("WARNING", log.step("report"))
        self.assertRegex(findings, f"^{CARELESS} < ")
        self.assertNotIn("#2", findings)
        for step in ("report", "file"):
            self.assertRegex(log.step(step), r"-1 put .* careless_ioctl\S* \[unbalanced\]")
            self.assertNotIn("reloadable", log.step(step))
        self.assertNotIn("refcount_ledger", log.step("stop"))

    def test_without_rounds_a_leak_is_only_possible(self):
        script = f"fire {judge.MISSING_PUT}; cat {LEDGER}"
        _, findings = blamed(script, "refcount_ledger=widget_owner")
        self.assertRegex(findings, r"^No proof.*\n\n#1 .*possible.*\n.* get  widget_careless_user")

    def test_memory_is_bounded_and_bad_sizes_are_named(self):
        append = "refcount_ledger=all refcount_ledger_size=12Q refcount_ledger_size=64K"
        log, findings = blamed(f"cat {LEDGER}", append)
        self.assertIn("the size must be from 64K to 2G", log.boot)
        self.assertLess(log.text.count(" life "), 200)
        self.assertRegex(findings, r"^No verdict: the ledger was full.* lost [1-9]")

    def test_its_cost(self):
        def instructions(append):
            script = "ifconfig lo up; step mixed /oldbugs load 20; step calls /syscalls"
            files = program(DEMO, "oldbugs"), program(DEMO, "syscalls")
            options = {"append": f"norandmaps {append}", "smp": 1, "accel": COUNTED}
            log = boot(DEMO, "LSE", "cost", script, *files, **options)
            calls = {name: n for (_, name, _), n in measure.counts(log.step("calls")).items()}
            return calls | {"mixed": int(log.step("mixed").split()[-1])}

        off, choices = instructions(""), ("refcount_ledger=key_alloc", "refcount_ledger=all")
        runs = [instructions(append) for append in choices]
        ratios = {name: [run[load] / off[load] for run in runs] for load, name in LOADS.items()}
        rows = [(name, *(f"{ratio:.1f}" for ratio in both)) for name, both in ratios.items()]
        measured = table(("Load", *(f"`{choice}`" for choice in choices)), rows)
        print(f"\n{measured}")
        # Were the ledger off, they would be equal.
        self.assertTrue(all(1 < ratio <= 4 for ratio in ratios[LOADS["mixed"]]), measured)
        if SETTINGS.base == "7.3" and DOCUMENTED in DEMO.compiler.version:
            page = (ROOT / "docs/ledger.md").read_text()
            for name, both in ratios.items():
                figures = re.search(rf"\| {name} +\| (\S+) +\| (\S+) +\|", page).groups()
                for ratio, figure in zip(both, figures, strict=True):
                    self.assertAlmostEqual(ratio / float(figure), 1, delta=0.1, msg=measured)

    def test_the_documented_list_of_unseen_counts_matches_the_source(self):
        page = (DEMO.src / "Documentation/core-api/refcount-ledger.rst").read_text()
        rows = re.findall(r"(?m)^\w.*?  +``(.+?)`` +(\S+)$", page.partition("cannot see")[2])
        self.assertGreater(len(rows), 7)
        for declaration, file in rows:
            text = re.sub(r"\s+", " ", (DEMO.src / file).read_text())
            self.assertIn(declaration, text, file)
            self.assertNotIn("refcount_ledger", text, file)

    def test_make_shell_with_a_users_module(self):
        with host.scratch(SETTINGS.cache, "my module") as work:
            shutil.copy(UNBALANCED, work)
            (work / "Makefile").write_text("obj-m += unbalanced.o\n")
            # This process holds the cache, so take the way in that make shell takes after that.
            code = (
                "import os; from harness import host, settings; from harness.kernel import demo;"
                "host.lock_cache = lambda cache: None; demo.shell(settings.read(os.environ))"
            )
            given = {"MODULE": str(work), "GIVEN": f"MODULE {os.environ.get('GIVEN', '')}"}
            env = os.environ | given | {"CONFIG": "", "LSE_ONLY": "", "ONLY": ""}
            typed = REPEAT.format("insmod /unbalanced.ko leak=1; rmmod unbalanced")
            shell = subprocess.run(
                [sys.executable, "-c", code],
                cwd=ROOT,
                env=env,
                input=typed,
                stdout=subprocess.PIPE,
                text=True,
            )
            self.assertRegex(shell.stdout, r"#1  kobject kernel: .* rose .*\n.*\s+careless_ioctl")
            self.assertEqual(shell.returncode, 1)
            self.assertCountEqual(os.listdir(work), ["Makefile", "unbalanced.c"])
