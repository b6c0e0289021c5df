# SPDX-License-Identifier: GPL-2.0
"""Change several files of a user's folder so that all of them change or none.

The new files are first written to a journal in that folder. Once the journal has its plan, the
change only has to be renamed into place, which the next run finishes if this one is killed.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import shutil
import signal
from collections.abc import Iterator, Mapping
from pathlib import Path

from ..host import Error, say
from ..kernel.source import JOURNAL, git


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold back the signals that stop a run, also from the commands that it starts."""
    stops = {signal.SIGINT, signal.SIGHUP, signal.SIGTERM, signal.SIGQUIT}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, stops)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextlib.contextmanager
def alone_in(folder: Path) -> Iterator[None]:
    """Wait for any other run on a folder."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def fingerprint(path: Path) -> str:
    if path.is_symlink():
        return f"-> {path.readlink()}"
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.exists() else ""


def unfinished(folder: Path) -> bool:
    return (folder / JOURNAL / "plan").exists()


def finish(folder: Path) -> None:
    """Carry out the journal's plan, from wherever it was left."""
    journal = folder / JOURNAL
    plan = json.loads((journal / "plan").read_text())
    for name, states in plan["files"].items():
        if fingerprint(folder / name) not in states:
            raise Error(
                f"a killed run left {folder} half changed, and {name} has been edited since; "
                "put that file back as it was, and run the command again"
            )
    if plan["commits"]:
        old, new = plan["commits"]
        if git(folder, "rev-parse", "HEAD") != new:
            git(folder, "update-ref", "-m", "arm64-fast-refcount", "HEAD", new, old)
    for number, (name, (_, after)) in enumerate(plan["files"].items()):
        path = folder / name
        if not after:
            path.unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                os.removedirs(path.parent)
        elif fingerprint(path) != after:
            path.parent.mkdir(parents=True, exist_ok=True)
            (journal / str(number)).replace(path)
    if plan["commits"]:
        git(folder, "reset", "-q", "--", *plan["files"])
    (journal / "plan").unlink()
    shutil.rmtree(journal)


def recover(folder: Path) -> bool:
    """Finish the change of a run that was killed. Return whether there was one."""
    if not unfinished(folder):
        shutil.rmtree(folder / JOURNAL, ignore_errors=True)
        return False
    with uninterrupted():
        finish(folder)
    say(f"an earlier run was killed while it changed {folder}; its change is now complete")
    return True


def stage(new: Path, staged: Path, old: Path) -> None:
    shutil.copy(new, staged, follow_symlinks=False)
    if old.is_file() and not old.is_symlink() and not staged.is_symlink():
        shutil.copymode(old, staged)
        with contextlib.suppress(PermissionError):
            os.chown(staged, old.stat().st_uid, old.stat().st_gid)


def replace(folder: Path, files: Mapping[str, Path], commits: tuple[str, ...] = ()) -> None:
    """Make each name what the path given for it is: a file, a link or absent.

    With two commits, also move the folder's git HEAD from the first to the second.
    """
    states = {name: (fingerprint(folder / name), fingerprint(new)) for name, new in files.items()}
    states = {name: pair for name, pair in states.items() if pair[0] != pair[1]}
    if not states:
        return
    for name in (JOURNAL, *states):
        parent = next(parent for parent in (folder / name).parents if parent.exists())
        if not os.access(parent, os.W_OK):
            raise Error(f"you cannot write to {parent}")
    journal = folder / JOURNAL
    with uninterrupted():
        journal.mkdir()
        try:
            for number, (name, (_, after)) in enumerate(states.items()):
                if after:
                    stage(files[name], journal / str(number), folder / name)
            (journal / "draft").write_text(json.dumps({"files": states, "commits": commits}))
            (journal / "draft").rename(journal / "plan")
            finish(folder)
        except (Error, OSError) as error:
            begun = any(fingerprint(folder / name) != old for name, (old, _) in states.items())
            if begun or (commits and git(folder, "rev-parse", "HEAD") == commits[1]):
                raise Error(f"{error}\nmend that, and run the command again to finish") from error
            shutil.rmtree(journal)
            raise
