# SPDX-License-Identifier: GPL-2.0
"""A kernel with fixed upstream bugs put back, and how the ledger ranks each."""

import functools
import os
import re
import shutil
from dataclasses import replace

from harness.host import ROOT
from harness.kernel import demo
from harness.kernel.build import build
from harness.kernel.guest import Guest, program
from harness.kernel.source import git, touched
from harness.settings import CPUS

LEDGER = "/sys/kernel/debug/refcount/ledger"
PATCH = ROOT / "guest/oldbugs.patch"
# The name of a bug, the function that sets its counter, and what a finding has to say first.
BUGS = {
    "keyring": ("key_alloc", r"put missing: find_keyring_by_name < join_session_keyring"),
    "mq_notify": ("sk_alloc,sock_init_data_uid", r"too many.*: netlink_detachskb < \w*mq_notify"),
    "cad_pid": ("alloc_pid", r"too many.*: put_pid < proc_do_cad_pid"),
    "ping": ("groups_alloc", r"put missing: .*ping_init_sock"),
    "inotify": ("fsnotify_init_mark", r"put missing: .*fsnotify_find_mark"),
    "madvise": ("dup_task_struct,copy_process", r"put missing: .*process_madvise"),
    "tcp_diag": ("sock_init_data_uid", r"put missing: .*tcp_diag"),
    "tiocspgrp": ("alloc_pid", r"too many.*: put_pid < (tiocspgrp|tty_jobctrl_ioctl)"),
}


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
def with_old_bugs(kernel):
    """Kbuild prefers a source in the build folder, so the tree that others share stays clean."""
    buggy = copy_of(kernel, "bugs")
    for name in touched([PATCH]):
        shutil.copy(kernel.src / name, buggy.out / name)
    git(buggy.out, "apply", PATCH, GIT_CEILING_DIRECTORIES=str(buggy.out.parent))
    return build(buggy)


def reproduce(kernel, path, bug, follow="all", before=""):
    """Trigger the bug under a load that has just begun, and return what the script says of it."""
    script = f"""
        ifconfig lo up; mkdir /dev/pts; mount -t devpts pts /dev/pts
        while /oldbugs load 5 >/dev/null; do usleep 50000; done &
        {before}
        step bug /oldbugs {bug}
        sleep 3
        cat {LEDGER}
    """
    buggy = with_old_bugs(kernel)
    # An early free can end in any of these.
    stop = "panic_on_warn=1 oops=panic sysctl.kernel.panic_on_rcu_stall=1"
    append = f"{Guest.append} refcount_ledger={follow} old_bug={bug} {stop}"
    cpu = CPUS[path] if kernel.arch == "arm64" else "Nehalem"
    guest = Guest(buggy, cpu, f"bug-{bug}", script, [program(buggy, "oldbugs")], append, timeout=90)
    log = replace(guest, append=append + " no_hash_pointers" * (cpu == "Nehalem")).run()
    if "Kernel panic" not in log.text:
        log.check_complete().step("bug")
    return log, demo.blame(kernel, guest.log_path)


def rank(bug, findings):
    """Return the number of the first finding that names the bug, or 0."""
    found = re.search(rf"(?m)^#(\d+) .*{BUGS[bug][1]}", findings)
    return int(found[1]) if found else 0
