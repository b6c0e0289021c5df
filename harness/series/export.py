# SPDX-License-Identifier: GPL-2.0
"""make export: write the commits of 'make tree' back to patches/.

It works on a copy of patches/, which replaces the original only once it is whole.
"""

import difflib
import re
import shutil
from pathlib import Path

from .. import host
from ..host import Error, say, scratch
from ..kernel import source
from ..kernel.source import git
from ..postings import listing, sections, subject
from ..settings import Settings, bases
from .worktree import check_at_rest, digest, gist, recorded, remember

# Everything that a setting of the tree could otherwise change, spelled out.
FORMAT = (
    *("-c", "diff.noprefix=false", "-c", "diff.suppressBlankEmpty=false", "format-patch", "-q"),
    *("--zero-commit", "--no-signature", "--no-signoff", "--no-thread", "--no-base", "--no-notes"),
    *("--no-numbered", "--subject-prefix=PATCH", "--suffix=.patch", "--filename-max-length=64"),
    *("--no-cover-letter", "--no-add-header", "--no-renames", "--abbrev=12", "--unified=3"),
    *("--stat=72", "--summary", "--diff-algorithm=histogram", "--inter-hunk-context=0"),
    *("-O/dev/null", "--text"),
)
RANGE = "refs/tags/base..HEAD"
HEADER = "# Exported from Linux "
SUMMARY = re.compile(r"(?ms)^Patches \(\d+\):\n(.*?)^ \d+ files? changed[^\n]*\n")


def check_round_trip(tree: Path, files: list[Path], commits: list[str], work: Path) -> None:
    """Each patch has to come back from git am as the commit that it was made from."""
    git(work, "init", "-q")
    (work / ".git/objects/info/alternates").write_bytes(bytes(tree / ".git/objects"))
    source.sparse_checkout(work, git(tree, "rev-parse", "refs/tags/base"), source.touched(files))
    show = ("show", "-s", "--format=%T %an %ae%n%B")
    for file, commit in zip(files, commits, strict=True):
        try:
            git(work, "am", "-q", file)
        except Error:
            pass
        if git(work, *show, "HEAD") != git(tree, *show, commit) or b"\r\n" in file.read_bytes():
            raise Error(
                f"'{git(tree, 'show', '-s', '--format=%s', commit)}' would not come back from a "
                "patch as it is. Indent a '---' line or a diff in its changelog, start its subject "
                "with no [tag], follow that with an empty line, and add no CRLF line ends"
            )


def new_listing(old: list[str], names: list[str], version: str) -> list[str]:
    """List the new patches, with each comment before the patch that has taken its place."""
    comments: list[list[str]] = [[]]
    for line in (line for line in old if not line.startswith(HEADER)):
        if sections([line]):
            comments.append([])
        else:
            comments[-1].append(line)
    lines = [HEADER + version]
    matcher = difflib.SequenceMatcher(None, [*map(subject, sections(old))], [*map(subject, names)])
    for _, first, last, start, end in matcher.get_opcodes():
        for n in range(max(last - first, end - start)):
            lines += comments[first + n] if first + n < last else []
            lines += names[start + n : end][:1]
    return lines + comments[-1]


def refresh_cover_letter(tree: Path, letter: Path, commits: list[str], known: set[str]) -> None:
    """Rewrite the patch count and the summary, and nothing that a person wrote."""
    span = f"{commits[0]}~..{commits[-1]}"
    subjects = git(tree, "log", "--reverse", "--format=  %s", span)
    stat = git(tree, "diff", "--stat=72", "--no-renames", "--no-color", "--text", span)
    summary = f"Patches ({len(commits)}):\n{subjects}\n\n{stat}\n"
    text = letter.read_text("utf-8")
    if found := SUMMARY.search(text):
        for line in filter(None, found[1].splitlines()):
            if line.strip() not in known and not re.fullmatch(r" \S+ +\| +\d+ ?[-+]*", line):
                raise Error(f"{letter.name} has '{line}' in its summary; move it above or below")
        text = text[: found.start()] + summary + text[found.end() :]
    else:
        text = f"{text.rstrip()}\n\n{summary}"
    letter.write_text(re.sub(r"(?m)^(Subject: .*PATCH 0+/)\d+", rf"\g<1>{len(commits)}", text))


def store_patch(new: Path, folder: Path) -> None:
    """Write a patch, as a link if an earlier base has the same. Never write through a link."""
    path, known = folder / new.name, bases(folder.parent)
    path.unlink(missing_ok=True)
    for base in known[: known.index(folder.name)]:
        for twin in (folder.parent / base).glob("*.patch"):
            if subject(twin.name) == subject(new.name) and gist(twin) == gist(new):
                return path.symlink_to(Path("..", base, twin.name))
    shutil.copy(new, path)


def drop_patch(old: Path, successor: str | None) -> None:
    """Other bases' links follow a patch that was renumbered, and keep one that was dropped."""
    for link in old.parent.parent.glob("*/*.patch"):
        if link.is_symlink() and link.readlink() == Path("..", old.parent.name, old.name):
            link.unlink()
            if successor:
                link.symlink_to(Path("..", old.parent.name, successor))
            else:
                link.write_bytes(old.read_bytes())
                say(f"{link.parent.name} keeps a copy of {link.name}, which has left this base")
    old.unlink()


def rewrite(tree: Path, folder: Path, files: list[Path], commits: list[str], version: str) -> None:
    names = [file.name for file in files]
    lines = new_listing(listing(folder), names, version)
    for file in files:
        store_patch(file, folder)
    successors = {subject(name): name for name in names}
    for file in folder.glob("*.patch"):
        if file.name not in names:
            drop_patch(file, successors.get(subject(file.name)))
    (folder / "series").write_text("\n".join([*lines, ""]))

    both = ("HEAD", recorded(tree, "commit"), "^refs/tags/base")
    known = set(git(tree, "log", "--format=%s", *both).splitlines())
    for letter in folder.glob("cover-letter*.txt"):
        posting = letter.stem.removeprefix("cover-letter").lstrip("-")
        pairs = zip(sections(lines).values(), commits, strict=True)
        if own := [commit for its, commit in pairs if posting in ("", its)]:
            refresh_cover_letter(tree, letter, own, known)


def state(path: Path) -> Path | bytes | None:
    return path.readlink() if path.is_symlink() else path.read_bytes() if path.is_file() else None


def export(settings: Settings) -> None:
    tree, folder = settings.tree, settings.patch_dir
    host.lock_cache(settings.cache)
    check_at_rest(tree)
    if not git(tree, "branch", "--show-current"):
        raise Error(f"{tree} is on no branch, so its HEAD may be only a part of the series")
    commits = git(tree, "rev-list", "--reverse", RANGE).split()
    if git(tree, "rev-list", "--merges", RANGE) or not commits:
        raise Error(f"{tree} must have a straight line of commits on top of its tag 'base'")
    version = source.version_of(git(tree, "show", "refs/tags/base:Makefile"))
    if (its := version.rpartition(".")[0]) != folder.name:
        raise Error(f"{tree} is on Linux {version}, not {folder.name}.y; give BASE={its}")

    with host.alone_in(settings.patches), scratch(settings.cache, "export") as work:
        source.patches(folder)
        git(tree, *FORMAT, "-o", work / "new", RANGE)
        files = sorted((work / "new").iterdir())
        if len(files) != len(commits):
            raise Error(f"{tree} has an empty commit, which a patch cannot hold")
        subjects = [subject(file.name) for file in files]
        if twins := [name for name in subjects if subjects.count(name) > 1]:
            raise Error(f"two commits would be {twins[0]}; other bases tell patches by that name")
        if digest(folder) not in (recorded(tree, "patches"), digest(work / "new")):
            raise Error(
                f"{folder} has changed since {tree} was made from it; make a second tree "
                "with 'make tree TREE=...' and cherry-pick your commits into that. If an "
                "export was killed, 'git stash -u -- patches' sets what it wrote aside"
            )
        (work / "am").mkdir()
        check_round_trip(tree, files, commits, work / "am")

        copy = Path(shutil.copytree(settings.patches, work / "patches", symlinks=True))
        rewrite(tree, copy / folder.name, files, commits, version)
        names = {
            str(p.relative_to(top)) for top in (copy, settings.patches) for p in top.glob("*/*")
        }
        files_now = {settings.patches / n: copy / n for n in sorted(names)}
        changed = {old: new for old, new in files_now.items() if state(old) != state(new)}
        host.check_writable(changed)
        with host.uninterrupted():
            host.replace_files(settings.patches, changed)
            remember(tree, folder)
    say(f"exported {len(files)} patches to {folder}")
