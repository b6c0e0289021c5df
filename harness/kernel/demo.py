# SPDX-License-Identifier: GPL-2.0
"""What a user runs on the demo kernel: the LKDTM table, a shell and the lockref sweep."""

import shlex
import sys

from ..host import Error, say
from ..settings import CPUS, Settings
from ..table import table
from . import console, extras, judge, kconfig, kernels, source, targets
from .build import Kernel
from .busybox import busybox
from .guest import Guest, boot, program, qemu
from .scripts import blame, repeater

SAMPLE = judge.EXTRA_PUT


def chosen_kernel(settings: Settings, kernel: Kernel | None = None) -> Kernel:
    """Configure the kernel, so that whatever is wrong comes up before the long build."""
    if settings.lse_only and settings.cpu != CPUS["LSE"]:
        raise Error(f"an LSE_ONLY=1 kernel does not boot on CPU={settings.cpu}")
    qemu()
    kernel = kernel or kernels.demo(settings)
    if not (path := settings.config):
        kernel.configure()
        return kernel
    users = kconfig.read_users(path)
    kconfig.check_architecture(path, users, kconfig.homes(source.definitions(settings)))
    kernel.configure()
    say("\n      ".join([f"added to {path}:", *(kernel.added() or ["nothing"])]))
    if lost := [k for k in kconfig.differences(users, kernel.config) if k not in kernel.wanted]:
        names = ", ".join(lost[:8]) + ", ..." * (len(lost) > 8)
        say(f"Kconfig changed {len(lost)} more ({names}); the result is {kernel.out}/.config")
    return kernel


def demo(settings: Settings) -> None:
    kernel = chosen_kernel(settings)
    busybox(kernel)
    logs = {}
    for path in settings.paths:
        logs[path] = Guest(kernel, path, "lkdtm", "fire_all", timeout=120).run()
        say(f"fired the triggers on {CPUS[path]}")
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
    if kernel.has("DEBUG_REFCOUNT_LEDGER"):
        leak = f"echo {judge.MISSING_PUT} > /sys/kernel/debug/provoke-crash/DIRECT"
        script = f"refcount_repeat.sh sh -c '{leak}'"
        finding = blame(kernel, boot(kernel, "LSE", "ledger", script, repeater(kernel)).where)
        print(f"\nA leak has no report. refcount_blame.py says this of the log of\n  {script}\n")
        print(finding)
        if "widget_careless_user" not in finding.partition("#1")[2].partition("#2")[0]:
            raise Error("the ledger did not find the careless user")


def shell(settings: Settings) -> None:
    """With ONLY= or TARGETS=, this is the guest of one of the hunt's targets."""
    hunting = bool(settings.only or settings.targets)
    chosen = targets.choose(settings) if hunting else []
    if len(chosen) > 1:
        raise Error("a shell is for one target; name it with ONLY=")
    kernel = chosen_kernel(settings, kernels.hunt(settings) if hunting else None)
    extras.check(settings)
    target = (chosen or [targets.reload(kernel)])[0] if hunting else None
    if status := console.run(kernel, target):
        sys.exit(status)


def sweep(settings: Settings) -> None:
    script = f"step sweep /lockref-sweep {shlex.join(settings.sweep)}"
    kernel = chosen_kernel(settings)
    files = [program(kernel, "lockref-sweep")]
    log = Guest(kernel, settings.cpu, "sweep", script, files, timeout=3600).run()
    print(log.check_complete().step("sweep"))
    print("These rates are emulated and say nothing about hardware.")
