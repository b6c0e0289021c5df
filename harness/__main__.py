# SPDX-License-Identifier: GPL-2.0
"""The Makefile's way in. Settings arrive as environment variables."""

import signal
import sys
from collections.abc import Callable

from . import apply, bench, demo, dist, host, source, worktree

TREE = host.path_setting("TREE", host.ROOT / "linux")
COMMANDS: dict[str, Callable[[], None]] = {
    "demo": demo.demo,
    "shell": demo.shell,
    "sweep": demo.sweep,
    "bench": bench.main,
    "apply": apply.main,
    "dist": dist.main,
    "tree": lambda: worktree.create(TREE, source.patch_dir()),
    "export": lambda: worktree.export(TREE, source.patch_dir()),
}


def main(args: list[str]) -> int | str:
    if len(args) != 1 or args[0] not in COMMANDS:
        return f"usage: python3 -m harness {'|'.join(COMMANDS)}"
    # Unwind, so that a build or a guest is stopped with us.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        COMMANDS[args[0]]()
    except (host.Error, OSError) as error:
        return f"error: {error}"
    except KeyboardInterrupt:
        return "interrupted; run the command again to carry on"
    return 0


sys.exit(main(sys.argv[1:]))
