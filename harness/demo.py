# SPDX-License-Identifier: GPL-2.0
"""What a user runs on the demo kernel: the LKDTM table, a shell and the lockref sweep."""

import shlex
import subprocess

from . import judge, kconfig, kernels
from .build import Kernel
from .busybox import busybox
from .guest import CPUS, Guest, program
from .host import ROOT, Error, path_setting, say, setting
from .table import table

SAMPLE = "REFCOUNT_INC_ZERO"
WELCOME = """
debugfs is mounted. Try:
  echo REFCOUNT_INC_ZERO > /sys/kernel/debug/provoke-crash/DIRECT
  echo 1 > /sys/kernel/debug/clear_warn_once
Leave with exit, or Ctrl-A X."""


def chosen_cpu() -> str:
    name = setting("CPU", CPUS["LSE"])
    if name not in CPUS.values():
        raise Error(f"CPU={name} is not one of {', '.join(CPUS.values())}")
    return name


def chosen_kernel() -> Kernel:
    """Configure the kernel, so that whatever is wrong comes up before the long build."""
    if not setting("CONFIG"):
        kernels.DEMO.configure()
        return kernels.DEMO
    path = path_setting("CONFIG", ROOT)
    users, kernel = kconfig.read_users(path), kernels.custom(path)
    kernel.configure()
    say("\n      ".join([f"added to {path}:", *(kernel.added() or ["nothing"])]))
    if lost := [k for k in kconfig.differences(users, kernel.config) if k not in kernel.wanted]:
        names = ", ".join(lost[:8]) + ", ..." * (len(lost) > 8)
        say(f"Kconfig changed {len(lost)} more ({names}); the result is {kernel.out}/.config")
    return kernel


def demo() -> None:
    kernel = chosen_kernel()
    busybox(kernel)
    logs = {}
    for path, cpu in CPUS.items():
        logs[path] = Guest(kernel, cpu, "lkdtm", "fire_all", timeout=120).run()
        say(f"fired the triggers on {cpu}")
    runs = [(kernel.atomics(path), log) for path, log in logs.items()]
    verdicts = [(path, v) for path, log in runs for v in judge.judge(log, path)]
    rows = [
        (v.trigger, path, v.count, " + ".join(w.split(";")[0] for w in v.warnings) or "none")
        + (f"FAIL: {v.problem}" if v.problem else "pass",)
        for path, v in verdicts
    ]
    print(table(("trigger", "CPU path", "final count", "warning", "verdict"), rows))
    for log in logs.values():
        log.check_complete()
    print(f"\nThe report of {SAMPLE}:\n\n{logs['LSE'].step(SAMPLE)}")
    print("Logs:", *(log.where for log in logs.values()), sep="\n  ")
    failed = sum(bool(v.problem) for _, v in verdicts)
    print(f"\n{len(verdicts) - failed} passed, {failed} failed")
    if failed:
        raise Error("not every bug was caught as it should be")


def shell() -> None:
    script = f"echo '{WELCOME}'; setsid cttyhack sh"
    cpu, kernel = chosen_cpu(), chosen_kernel()
    guest = Guest(kernel, cpu, "shell", script, [program(kernel, "lockref-sweep")])
    if subprocess.run([*guest.command(), "-serial", "mon:stdio"], check=False).returncode:
        raise Error("QEMU failed")


def sweep() -> None:
    script = f"step sweep /lockref-sweep {shlex.join(setting('SWEEP').split())}"
    cpu, kernel = chosen_cpu(), chosen_kernel()
    log = Guest(
        kernel, cpu, "sweep", script, [program(kernel, "lockref-sweep")], timeout=3600
    ).run()
    print(log.check_complete().step("sweep"))
    print("These rates are emulated and say nothing about hardware.")
