# SPDX-License-Identifier: GPL-2.0
"""make check-stable: does each series apply to the oldest and the newest release of its base?"""

import subprocess
from dataclasses import replace
from pathlib import Path

from .. import host
from ..host import Error, scratch
from ..kernel import download, source
from ..kernel.source import git
from ..settings import OLDEST, Settings, bases
from ..table import table


def problem(tarball: Path, patches: list[Path], work: Path) -> str:
    """Run plain git am on those files of a release that the patches touch."""
    members = [f"*/{name}" for name in ("Makefile", *source.touched(patches))]
    options = ("--strip-components=1", "--wildcards", "--no-wildcards-match-slash")
    # tar also complains of the files that the series creates.
    subprocess.run(["tar", "-xf", tarball, *options, *members], cwd=work, capture_output=True)
    if not (work / "Makefile").exists():
        return "not a kernel tarball"
    git(work, "init", "-q")
    git(work, "add", "--all", "--force")
    git(work, "commit", "-qm", "Linux")
    for patch in patches:
        try:
            git(work, "am", "-q", patch)
        except Error:
            return f"{patch.name} does not apply"
    return ""


def main(settings: Settings) -> None:
    host.need("git", "xz")
    host.lock_cache(settings.cache)
    rows = []
    for base in [settings.base] if settings.base_given else bases():
        own = replace(settings, base=base)
        for end, release in (("oldest", OLDEST[base]), ("newest", "")):
            with scratch(settings.cache, "stable") as work:
                (work / "tree").mkdir()
                try:
                    path = download.fetch(own, work, release)
                except Error as error:
                    rows.append((base, end, release, f"FAIL: {error}"))
                    continue
                found = problem(path, source.patches(own.patch_dir), work / "tree")
            rows.append((base, end, download.version_of(path), f"FAIL: {found}" if found else "ok"))
    print(table(("base", "end", "release", "git am"), rows))
    if any(row[3] != "ok" for row in rows):
        raise Error("not every release was shown to take the series")
