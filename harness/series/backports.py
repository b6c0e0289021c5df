# SPDX-License-Identifier: GPL-2.0
"""How a base's own copies of patches differ from those of the default base.

patches/<base>/differences is the record. A fix that reaches only one side no longer matches it.
"""

import difflib
import re
from pathlib import Path

from ..host import say, write_if_changed
from ..kernel import source
from ..postings import subject
from ..settings import Settings, bases


def substance(patch: Path) -> list[str]:
    """Return the changelog and the changed lines, without context, dates or line numbers."""
    head, _, diff = patch.read_text("utf-8").partition("\n---\n")
    changes = re.findall(r"(?m)^(?!--- (?:a/|/dev/null))[-+].*", diff)
    return head[head.index("Subject: ") :].splitlines() + changes


def differences(folder: Path) -> str:
    home = source.patches(folder.with_name(bases(folder.parent)[0]))
    theirs, ours = ({subject(p.name): p for p in each} for each in (home, source.patches(folder)))
    lines = [f"# Written by 'make backports'. '<' is {home[0].parent.name}, and '>' this base."]
    for name in theirs | ours:
        if name not in ours or name not in theirs:
            lines += ["", f"{name}: only {'here' if name in ours else 'there'}"]
            continue
        diff = list(difflib.unified_diff(substance(theirs[name]), substance(ours[name]), n=0))[2:]
        sides = {"-": "<", "+": ">"}
        changed = [f"{sides[line[0]]} {line[1:]}".rstrip() for line in diff if line[0] in sides]
        lines += ["", f"{name}:", *changed] * bool(changed)
    return "\n".join([*lines, ""])


def main(settings: Settings) -> None:
    for base in bases(settings.patches)[1:]:
        record = settings.patches / base / "differences"
        write_if_changed(record, differences(record.parent).encode())
        say(f"wrote {record}; read its diff before you commit it")
