# SPDX-License-Identifier: GPL-2.0
"""The Makefile's way in."""

import os
import signal
import sys
from collections.abc import Callable

from . import apply, backports, bench, demo, dist, host, hwbench, settings, worktree

COMMANDS: dict[str, Callable[[settings.Settings], None]] = {
    "demo": demo.demo,
    "shell": demo.shell,
    "sweep": demo.sweep,
    "bench": bench.main,
    "hwbench": hwbench.main,
    "apply": apply.main,
    "dist": dist.main,
    "tree": worktree.create,
    "export": worktree.export,
    "backports": backports.main,
}
WITHOUT_KERNEL = ("dist", "export", "backports")


def main(args: list[str]) -> int | str:
    if len(args) != 1 or args[0] not in COMMANDS:
        return f"usage: python3 -m harness {'|'.join(COMMANDS)}"
    # Unwind, so that a build or a guest is stopped with us.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        COMMANDS[args[0]](settings.read(os.environ, args[0] not in WITHOUT_KERNEL))
    except (host.Error, OSError) as error:
        return f"error: {error}"
    except KeyboardInterrupt:
        return "interrupted; run the command again to carry on"
    return 0


sys.exit(main(sys.argv[1:]))
