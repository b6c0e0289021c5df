# SPDX-License-Identifier: GPL-2.0
"""Name and describe findings: the ledger's, and whatever else went wrong in a guest."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from .build import Kernel
from .log import without_replays
from .module import in_users_folder, users_modules
from .scripts import blame, source_lines
from .splats import Splat, function, splats, without_machinery
from .targets import repeat_line

Finding = dict[str, Any]  # as refcount_blame.py --json gives it
# The table's word for each state of the ledger that proves something. docs/hunt.md explains them.
WORDS = {
    **dict.fromkeys(("piling", "moving", "stuck", "holding"), "leak"),
    **dict.fromkeys(("failed", "accessed", "falling"), "extra put"),
    "discarded": "freed early",
}


def identity(finding: Finding) -> str:
    """Name a bug by the frame that should have cancelled it, or else by its innermost frames."""
    names, faults = finding["suspect"], finding["faults"]
    if faults and finding["frame"] in names:
        return "<".join(names[names.index(finding["frame"]) :][:2])
    # A holder that the ledger does not follow has only its type to show, as in "(mm_struct)".
    if faults and names[0].startswith("("):
        names = [*names, *map(function, without_machinery(faults[0]["frames"])[:4])]
    return "<".join(names[:6]).replace(" ", "_")


def plain(kind: str, title: str, frames: Sequence[str] = ()) -> Finding:
    """Return a finding that is not the ledger's, with the same keys."""
    return {
        **{"title": title, "proven": True, "state": kind, "what": kind, "object": "", "frame": ""},
        **{"suspect": [*map(function, frames)], "stacks": [{"frames": frames}] * bool(frames)},
        **{"counters": [], "lines": {}, "faults": [], "effects": []},
    }


def of_splat(kernel: Kernel, splat: Splat, command: str) -> Finding:
    finding = plain(splat.kind, splat.title, splat.frames)
    finding["lines"] = source_lines(kernel, splat.frames, users_modules(kernel))
    if fault := splat.fault:
        repeat = repeat_line(command, f"--fault {fault.id}") if command else ""
        finding["faults"] = [{"id": fault.id, "frames": fault.frames, "repeat": repeat}]
    return finding


def locate(kernel: Kernel, finding: Finding) -> Finding:
    """Add "where": the function and the line in the user's module, as far as there are any."""
    for fault in finding["faults"][:1]:
        fault["lines"] = source_lines(kernel, fault["frames"], users_modules(kernel))
    for part in (finding, *finding["faults"][:1]):
        part["lines"] = {f: in_users_folder(kernel, line) for f, line in part["lines"].items()}
    fault = (finding["faults"] or [{"frames": [], "lines": {}}])[0]
    finding["where"] = place(finding["suspect"], finding["lines"])
    fault["where"] = place([*map(function, fault["frames"])], fault["lines"])
    if not (finding["where"] or finding["suspect"]):
        finding["where"] = fault["where"]
    return finding


def place(names: Sequence[str], lines: dict[str, str]) -> str:
    found = ((name, lines[frame]) for name in names for frame in lines if function(frame) == name)
    return next((f"{name}() at {line}" for name, line in found), "")


def of_the_ledger(kernel: Kernel, logs: Sequence[str]) -> Iterator[tuple[str, Finding]]:
    for finding in json.loads(blame(kernel, "--json", *logs, *users_modules(kernel)))["findings"]:
        finding["what"] = WORDS.get(finding["state"], "possible")
        yield identity(finding), locate(kernel, finding)


def of_the_console(
    kernel: Kernel, logs: Sequence[str], command: str, failed_check: bool
) -> dict[str, Finding]:
    """If the ledger has explained a failed check, its warning is no second finding."""
    found: dict[str, Finding] = {}
    unprovoked = set()
    for log in logs:
        for splat in splats(without_replays(Path(log).read_text(errors="replace"))):
            explained = failed_check and splat.title.startswith("WARNING: ")
            if splat.kind == "asleep" or (explained and "lib/refcount.c" in splat.title):
                continue
            # A failure is not to blame for what also happens without it.
            if (splat.kind, splat.frames[:4]) in unprovoked:
                continue
            if not splat.fault:
                unprovoked.add((splat.kind, splat.frames[:4]))
            if splat.name not in found:
                found[splat.name] = locate(kernel, of_splat(kernel, splat, command)) | {"log": log}
    return found


def describe(name: str, finding: Finding) -> str:
    fault = (finding["faults"] or [{}])[0]
    frames = without_machinery(fault.get("frames", ()))
    rows = {
        "in": finding["where"],
        "reference" if finding["counters"] else "stack": " < ".join(finding["suspect"][:10]),
        "after failing": " < ".join(map(function, frames[:10])),
        "allocated in": fault.get("where") != finding["where"] and fault.get("where"),
        "log": finding.get("log"),
        "shell": finding.get("shell"),
        "repeat": fault.get("repeat") or finding.get("repeat"),
    }
    lines = (f"{label}: {text}" for label, text in rows.items() if text)
    return "\n  ".join([name, finding["title"], *lines])
