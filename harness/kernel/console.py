# SPDX-License-Identifier: GPL-2.0
"""make shell: give a guest the terminal, or what is piped in, and judge its log."""

import re
import shlex
import subprocess
import sys
from dataclasses import replace

from ..host import Error, say, write_if_changed
from . import findings, scripts, targets
from .build import Kernel, build
from .extras import with_extras
from .guest import Guest, program
from .module import in_users_folder, load_and_unload, users_modules
from .splats import splats

LEAK = "echo REFCOUNT_MISSING_PUT > /sys/kernel/debug/provoke-crash/DIRECT"


def welcome(kernel: Kernel, target: targets.Target | None) -> str:
    if not scripts.repeater(kernel).exists():
        return "debugfs is mounted. Leave with exit, or Ctrl-A X."
    command = target.command if target else load_and_unload(users_modules(kernel)) or LEAK
    return (
        f"\ndebugfs is mounted. Try:\n  {targets.repeat_line(command, '')}\n"
        "Leave with exit, or Ctrl-A X, to see whom the ledger blames."
    )


def guest_for(kernel: Kernel, target: targets.Target | None, script: str, piped: bool) -> Guest:
    if target:
        return targets.machine(kernel, target, targets.modules_of(kernel), "shell", script, piped)
    files = [
        program(kernel, "lockref-sweep"),
        *filter(lambda f: f.exists(), [scripts.repeater(kernel)]),
    ]
    append = "refcount_ledger=all" * bool(kernel.settings.module)
    return with_extras(Guest(kernel, kernel.settings.cpu, "shell", script, files, append))


def verdict(kernel: Kernel, guest: Guest, piped: bool) -> int:
    """Return the status of refcount_blame.py --check, for which a crash is a finding too."""
    status, said, text = 0, "", guest.read_log().text
    # Someone who has only looked around is owed no verdict.
    if scripts.blamer(kernel).exists() and (piped or re.search(r"refcount_ledger: \w{8} ", text)):
        status, said = scripts.check(kernel, guest.log_path, *users_modules(kernel))
        print(in_users_folder(kernel, said), flush=True)
        say(f"for more: {scripts.blamer(kernel)} --help")
    others = findings.of_the_console(kernel, [str(guest.log_path)], "", "a check failed" in said)
    for name, finding in others.items():
        print(findings.describe(name, finding), end="\n\n")
    for splat in (splat for splat in splats(text) if splat.kind == "asleep"):
        print(f"No verdict: the guest was stopped, as {splat.title}.")
        status = status or 2
    return 1 if others else status


def run(kernel: Kernel, target: targets.Target | None) -> int:
    piped, greeting = not sys.stdin.isatty(), welcome(kernel, target)
    if piped:
        print(f"{greeting}\nThe commands are read from standard input, to its end.", flush=True)
        typed = sys.stdin.buffer.read().removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
        write_if_changed(file := build(kernel).out / "logs/input", typed)
        guest = guest_for(kernel, target, "sh /input </dev/null", piped)
        guest = replace(guest, files=[*guest.files, file])
    else:
        guest = guest_for(
            kernel, target, f"echo {shlex.quote(greeting)}; setsid cttyhack sh", piped
        )
    log = str(guest.log_path).replace(",", ",,")
    terminal = ("-chardev", f"stdio,id=tty,mux=on,signal=off,logfile={log}")
    command = [*guest.command(), *terminal, "-serial", "chardev:tty", "-monitor", "chardev:tty"]
    keyboard = subprocess.DEVNULL if piped else None
    if subprocess.run(command, stdin=keyboard, stdout=sys.stdout).returncode:
        raise Error("QEMU failed")
    say(f"the console's output is in {guest.log_path}")
    return verdict(kernel, guest, piped)
