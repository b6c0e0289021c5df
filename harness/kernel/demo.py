# SPDX-License-Identifier: GPL-2.0
"""What a user runs on the demo kernel: the LKDTM table, a shell and the lockref sweep."""

import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from ..host import Arg, Error, run, say
from ..settings import CPUS, Settings
from ..table import table
from . import judge, kconfig, kernels, source
from .build import Kernel, build, modules
from .busybox import busybox
from .guest import Guest, boot, program, qemu

SAMPLE = judge.EXTRA_PUT
WELCOME = """
debugfs is mounted. Try:
  refcount_repeat.sh sh -c 'echo REFCOUNT_MISSING_PUT > /sys/kernel/debug/provoke-crash/DIRECT'
Leave with exit, or Ctrl-A X, to see whom the ledger blames."""
WELCOME_MODULE = """
The ledger is following all counters. Try:
  refcount_repeat.sh sh -c '{}'
Leave with exit, or Ctrl-A X, to see whom the ledger blames."""


def repeater(kernel: Kernel) -> Path:
    return kernel.src / "scripts/refcount_repeat.sh"


def blame(kernel: Kernel, *words: Arg) -> str:
    return run(sys.executable, kernel.src / "scripts/refcount_blame.py", *words)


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


def load_and_unload(files: Sequence[Path]) -> str:
    load = [f"insmod /{file.name}" for file in files]
    return "; ".join(load + [f"rmmod {file.stem}" for file in reversed(files)])


def shell(settings: Settings) -> None:
    kernel, append, welcome = chosen_kernel(settings), "", WELCOME
    files = users_modules(kernel, settings.module) if settings.module else []
    if files:
        append = "refcount_ledger=all"
        welcome = WELCOME_MODULE.format(load_and_unload(files))
    if repeater(kernel).exists():
        files.append(repeater(kernel))
    else:
        welcome = "debugfs is mounted. Leave with exit, or Ctrl-A X."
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
        say(f"for more: {kernel.src}/scripts/refcount_blame.py --help")


def sweep(settings: Settings) -> None:
    script = f"step sweep /lockref-sweep {shlex.join(settings.sweep)}"
    kernel = chosen_kernel(settings)
    files = [program(kernel, "lockref-sweep")]
    log = Guest(kernel, settings.cpu, "sweep", script, files, timeout=3600).run()
    print(log.check_complete().step("sweep"))
    print("These rates are emulated and say nothing about hardware.")
