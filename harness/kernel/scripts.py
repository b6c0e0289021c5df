# SPDX-License-Identifier: GPL-2.0
"""The two scripts that a patched kernel has for its ledger."""

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from ..host import Arg, Error, environment, run
from .build import Kernel

LOOK_UP = """
import json, pathlib, runpy, sys
find = runpy.run_path(sys.argv[1])["source_lines"]
print(json.dumps(find(json.load(sys.stdin), [pathlib.Path(name) for name in sys.argv[2:]])))
"""


def repeater(kernel: Kernel) -> Path:
    return kernel.src / "scripts/refcount_repeat.sh"


def blamer(kernel: Kernel) -> Path:
    return kernel.src / "scripts/refcount_blame.py"


def tools(kernel: Kernel) -> dict[str, str]:
    name, _, value = kernel.compiler.variable.partition("=")
    return {name: value}


def blame(kernel: Kernel, *words: Arg) -> str:
    return run(sys.executable, blamer(kernel), *words, env=tools(kernel))


def check(kernel: Kernel, *files: Path) -> tuple[int, str]:
    """Return the exit status and the output of refcount_blame.py --check."""
    command: list[Arg] = [sys.executable, blamer(kernel), "--check", *files]
    done = subprocess.run(command, env=environment(tools(kernel)), capture_output=True, text=True)
    if not done.stdout:
        raise Error(f"refcount_blame.py failed:\n{done.stderr}")
    return done.returncode, done.stdout


def source_lines(kernel: Kernel, frames: Sequence[str], objects: Sequence[Path]) -> dict[str, str]:
    """Return "file:line" for each return address that is in one of the objects."""
    if not (frames and objects and blamer(kernel).exists()):
        return {}
    command: list[Arg] = [sys.executable, "-c", LOOK_UP, blamer(kernel), *objects]
    return dict(json.loads(run(*command, env=tools(kernel), feed=json.dumps(frames))))
