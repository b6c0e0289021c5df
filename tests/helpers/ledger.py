# SPDX-License-Identifier: GPL-2.0
"""Kernels with fixed upstream bugs put back, and what the ledger makes of them."""

import functools
import json
import os
import re
import shutil
import signal
from dataclasses import replace

from harness import host
from harness.host import ROOT
from harness.kernel import demo, judge
from harness.kernel.build import build
from harness.kernel.guest import Guest, boot, program
from harness.kernel.source import git, touched

from .common import DEMO

LEDGER = "/sys/kernel/debug/refcount/ledger"
IDLE_SKIPPED = ("-icount", "shift=1,sleep=off")
BUSY = "while :; do ls /proc > /tmp/busy; rm /tmp/busy; usleep 100000; done &"
PATCH = ROOT / "tests/data/old-bugs.patch"
# The name of a bug, and its guilty function, or that which the compiler may inline it into.
BUGS = {
    "keyring": "find_keyring_by_name < join_session_keyring",
    "mq_notify": r"netlink_detachskb < \w*mq_notify",
    "cad_pid": "put_pid < proc_do_cad_pid",
    "ping": "ping_init_sock",
    "inotify": "fsnotify_find_mark < (inotify_update|__arm64_sys_inotify|__x64_sys_inotify)",
    "madvise": "pidfd_get_task < \\w*process_madvise",
    "tcp_diag": "tcp_diag_destroy",
    "tiocspgrp": "put_pid < (tiocspgrp|tty_jobctrl_ioctl)",
}
THREE = ("keyring", "mq_notify", "ping")
# These use a freed pid before any check on its counter fails.
FOR_KASAN = ("cad_pid", "tiocspgrp")


def copy_of(kernel, suffix):
    """Return a built kernel in a new folder, where a test is free to spoil it."""
    copy = replace(kernel, name=f"{kernel.name}-{suffix}")
    shutil.rmtree(copy.out, ignore_errors=True)
    ours = shutil.ignore_patterns("external", "logs")
    shutil.copytree(build(kernel).out, copy.out, symlinks=True, ignore=ours)
    if kernel.has("OBJTOOL"):
        # A new path rebuilds objtool, and a newer objtool would rebuild every object.
        built = (kernel.out / "tools/objtool/objtool").stat().st_mtime_ns
        copy.make("tools/objtool")
        for file in (copy.out / "tools").rglob("*"):
            os.utime(file, ns=(built, built), follow_symlinks=False)
    return copy


@functools.cache
def relinked(kernel, suffix, *patches):
    """Kbuild prefers a source in the build folder, so the tree that others share stays clean."""
    copy = copy_of(kernel, suffix)
    for name in touched(patches):
        host.write_if_changed(copy.out / name, (kernel.src / name).read_bytes())
    for patch in patches:
        git(copy.out, "apply", patch, GIT_CEILING_DIRECTORIES=str(copy.out.parent))
    return build(copy)


def with_old_bugs(kernel, *patches):
    return relinked(kernel, "bugs", PATCH, *patches)


def verdict(kernel, log):
    return json.loads(demo.blame(kernel, "--json", log))


def suspects(verdict):
    return [" < ".join(finding["suspect"]) for finding in verdict["findings"]]


def rank(guilty, verdict):
    """Return the number of the first finding whose likeliest stack has a function, or 0."""
    return next((n for n, s in enumerate(suspects(verdict), 1) if re.search(guilty, s)), 0)


def heads(kernel, log):
    """Return the first 30 lines of each finding, as one."""
    findings = re.split(r"(?m)^#\d+ ", demo.blame(kernel, log))[1:]
    return [re.sub(r"\s+", " ", " ".join(text.splitlines()[:30])) for text in findings]


def blamed(script, append="", *files, kernel=DEMO):
    log = boot(kernel, "LSE", "ledger", script, *files, append=append)
    return log, demo.blame(kernel, log.where)


def verdicts(name, setup, cases, *files, kernel=DEMO, **options):
    """Run some commands in one boot, and judge the output of each by itself."""
    # The kernel and the terminal each write to the console in their own time.
    mark = "stty onlcr; usleep 200000; log '<2>@@ case {}'; usleep 200000"
    steps = (f"{mark.format(case)}; {command}" for case, command in cases.items())
    script = "\n".join([setup, *steps, "sleep 1"])
    log, found = boot(kernel, "LSE", name, script, demo.repeater(kernel), *files, **options), {}
    for case, text in re.findall(r"(?s)@@ case (\S+)\n(.*?)(?=@@ case |@@ end)", log.text):
        path = kernel.out / f"logs/{name}-{case}.txt"
        path.write_text(text)
        found[case] = verdict(kernel, path) | {"log": path}
    assert list(found) == list(cases), log.where
    return found


def check_clean(case, name, setup, commands, *files, **options):
    """No command may have a finding or lack a verdict, on an idle machine or on a busy one."""
    repeat = "refcount_repeat.sh sh -ec '({}) > /dev/null 2>&1'"
    cases = {each: repeat.format(command) for each, command in commands.items()}
    options |= {"smp": 1, "accel": IDLE_SKIPPED, "timeout": 1800}
    for load, beside in (("idle", ""), ("busy", BUSY)):
        found = verdicts(f"{name}-{load}", f"{setup}\n{beside}", cases, *files, **options)
        for each, result in found.items():
            with case.subTest(each, load=load):
                case.assertEqual((result["problems"], suspects(result)), ([], []), result["log"])


def run_to_panic(guest):
    """With PREEMPT_RT a panic can stop the console's thread in mid-line. The kernel prints the rest
    only if it then halts, so the guest must not reboot."""

    def stop(qemu):
        if re.search(rb"end Kernel panic .*\]---", guest.log_path.read_bytes()):
            os.kill(qemu, signal.SIGTERM)

    return replace(guest, append=f"{guest.append} panic=0").run(stop)


def check_solves(case, kernel, path, bugs):
    """Repeat each bug. An early free can end in a warning or a crash before that is done."""
    buggy = with_old_bugs(kernel)
    files = [program(buggy, "oldbugs"), demo.repeater(kernel)]
    for bug in bugs:
        script = f"""
            ifconfig lo up; mkdir /dev/pts; mount -t devpts pts /dev/pts
            refcount_repeat.sh --wait 0.3 --patience 0 /oldbugs {bug}
        """
        append = f"old_bug={bug} panic_on_warn=1 oops=panic"
        append += " refcount_ledger=alloc_pid" * (bug in FOR_KASAN)
        log = run_to_panic(Guest(buggy, path, f"bug-{bug}", script, files, append, timeout=200))
        judge.check_implementation(log, path, kernel.fast)
        found = verdict(kernel, log.where)
        if bug == "inotify":
            # Three gets of one function run once in every life, so any of them can come first.
            case.assertRegex(heads(kernel, log.where)[0], BUGS[bug], log.where)
        else:
            case.assertEqual(rank(BUGS[bug], found), 1, f"{bug}: {log.where}\n{suspects(found)}")
