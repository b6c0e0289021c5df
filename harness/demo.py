# SPDX-License-Identifier: GPL-2.0
"""What a user runs on the demo kernel: the LKDTM table, a shell and the lockref sweep."""

import shlex
import subprocess

from . import judge, kconfig, kernels
from .build import Kernel
from .busybox import busybox
from .guest import Guest, program, qemu
from .host import Error, say
from .settings import CPUS, Settings
from .table import table

SAMPLE = judge.EXTRA_PUT
# This records who allocated and freed each slab object.
APPEND = f"{Guest.append} slab_debug=U"
WELCOME = """
debugfs is mounted. Try:
  echo 1 > /sys/kernel/tracing/events/refcount/enable
  echo REFCOUNT_EXTRA_PUT > /sys/kernel/debug/provoke-crash/DIRECT
  grep widget /sys/kernel/tracing/trace
  echo 1 > /sys/kernel/debug/clear_warn_once
Leave with exit, or Ctrl-A X."""


def chosen_kernel(settings: Settings) -> Kernel:
    """Configure the kernel, so that whatever is wrong comes up before the long build."""
    if settings.lse_only and settings.cpu != CPUS["LSE"]:
        raise Error(f"an LSE_ONLY=1 kernel does not boot on CPU={settings.cpu}")
    qemu()
    if not (path := settings.config):
        kernel = kernels.demo(settings)
        kernel.configure()
        return kernel
    users, kernel = kconfig.read_users(path), kernels.custom(settings)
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
    for path in ["LSE"] if settings.lse_only else CPUS:
        cpu = CPUS[path]
        logs[path] = Guest(kernel, cpu, "lkdtm", "fire_all", append=APPEND, timeout=120).run()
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


def shell(settings: Settings) -> None:
    script = f"echo '{WELCOME}'; setsid cttyhack sh"
    cpu, kernel = settings.cpu, chosen_kernel(settings)
    guest = Guest(kernel, cpu, "shell", script, [program(kernel, "lockref-sweep")], APPEND)
    if subprocess.run([*guest.command(), "-serial", "mon:stdio"], check=False).returncode:
        raise Error("QEMU failed")


def sweep(settings: Settings) -> None:
    script = f"step sweep /lockref-sweep {shlex.join(settings.sweep)}"
    cpu, kernel = settings.cpu, chosen_kernel(settings)
    log = Guest(
        kernel, cpu, "sweep", script, [program(kernel, "lockref-sweep")], timeout=3600
    ).run()
    print(log.check_complete().step("sweep"))
    print("These rates are emulated and say nothing about hardware.")
