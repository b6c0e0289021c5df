# SPDX-License-Identifier: GPL-2.0
"""What a user runs on the demo kernel: the LKDTM table, a shell and the lockref sweep."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from ..host import Error, run, say
from ..settings import CPUS, Settings
from ..table import table
from . import judge, kconfig, kernels, source
from .build import Kernel, build, modules
from .busybox import busybox
from .guest import Guest, program, qemu

SAMPLE = judge.EXTRA_PUT
# Have a report name the object, and who allocated and freed it.
APPEND = f"{Guest.append} refcount_show_objects slab_debug=U"
WELCOME = """
debugfs is mounted. Try:
  echo all > /sys/kernel/debug/refcount/ledger
  echo REFCOUNT_EXTRA_PUT > /sys/kernel/debug/provoke-crash/DIRECT
Leave with exit, or Ctrl-A X, to see whom the ledger blames."""
WELCOME_MODULE = """
The ledger is following all counters. Try:
  insmod {}
  cat /sys/kernel/debug/refcount/ledger    # for a leak
Leave with exit, or Ctrl-A X, to see whom the ledger blames."""


def blame(kernel: Kernel, log: Path, *options: str) -> str:
    return run(sys.executable, kernel.src / "scripts/refcount_blame.py", *options, log)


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
    if kernel.has("DEBUG_REFCOUNT_LEDGER"):
        append = f"{Guest.append} refcount_ledger=widget_owner"
        guest = Guest(kernel, CPUS["LSE"], "ledger", f"step bug fire {SAMPLE}", append=append)
        guest.run().check_complete()
        finding = blame(kernel, guest.log_path)
        print(f"\nWhat scripts/refcount_blame.py says of {SAMPLE}:\n\n{finding}")
        if "widget_careless_user" not in finding.partition("#1")[2].partition("#2")[0]:
            raise Error("the ledger did not find the careless user")


def users_modules(kernel: Kernel, path: Path) -> list[Path]:
    """Build a C file, or a folder with a Kbuild file or a Makefile, in a copy."""
    if path.is_dir() and any((path / name).exists() for name in ("Kbuild", "Makefile")):
        found = (p for p in path.rglob("*") if p.is_file() and ".git" not in p.parts)
        built = (".o", ".ko", ".cmd", ".mod", ".mod.c", ".order", ".symvers")
        files = {
            str(p.relative_to(path)): p.read_bytes() for p in found if not p.name.endswith(built)
        }
    elif path.suffix == ".c" and re.fullmatch(r"[\w-]+", path.stem):
        files = {p.name: p.read_bytes() for p in (path, *path.parent.glob("*.h"))}
        files["Kbuild"] = f"obj-m := {path.stem}.o\n".encode()
    else:
        raise Error(f"MODULE={path} is no folder with a Kbuild or Makefile, and no plain name.c")
    shutil.rmtree(build(kernel).out / "external/users", ignore_errors=True)
    if not (made := modules(kernel, "users", files)):
        raise Error(f"MODULE={path} builds no module; does it have an obj-m line?")
    return made


def shell(settings: Settings) -> None:
    kernel, append, welcome = chosen_kernel(settings), APPEND, WELCOME
    files = users_modules(kernel, settings.module) if settings.module else []
    if files:
        append += " refcount_ledger=all"
        welcome = WELCOME_MODULE.format("; insmod ".join(f"/{file.name}" for file in files))
    script = f"echo {shlex.quote(welcome)}; setsid cttyhack sh"
    files.append(program(kernel, "lockref-sweep"))
    guest = Guest(kernel, settings.cpu, "shell", script, files, append)
    log = str(guest.log_path).replace(",", ",,")
    console = ("-chardev", f"stdio,id=tty,mux=on,signal=off,logfile={log}", "-mon", "tty")
    if subprocess.run([*guest.command(), *console, "-serial", "chardev:tty"]).returncode:
        raise Error("QEMU failed")
    say(f"the console's output is in {guest.log_path}")
    if re.search(r"refcount_ledger: \w{8} ", guest.read_log().text):
        print(blame(kernel, guest.log_path))


def sweep(settings: Settings) -> None:
    script = f"step sweep /lockref-sweep {shlex.join(settings.sweep)}"
    cpu, kernel = settings.cpu, chosen_kernel(settings)
    log = Guest(
        kernel, cpu, "sweep", script, [program(kernel, "lockref-sweep")], timeout=3600
    ).run()
    print(log.check_complete().step("sweep"))
    print("These rates are emulated and say nothing about hardware.")
