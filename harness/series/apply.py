# SPDX-License-Identifier: GPL-2.0
"""make apply, make status and make unapply, on a user's own tree.

All work is done in a scratch repository, so that the tree gets the whole result or nothing.
"""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from .. import host
from ..host import Arg, Error, run, say
from ..kernel import source
from ..kernel.source import git
from ..settings import Settings, bases, check_release
from . import change
from .postings import DOWNSTREAM, POSTINGS, half_of, in_part, posting_of
from .survey import RELEASE_FILE, Survey, release_in, release_of, survey


def users_git(tree: Path, *args: Arg) -> str:
    """Ask git something with the user's settings, and never of an enclosing repository."""
    own = {k: v for k, v in os.environ.items() if k.startswith(("GIT_COMMITTER_", "GIT_CONFIG"))}
    fence = {"GIT_CEILING_DIRECTORIES": str(tree.parent), "GIT_OPTIONAL_LOCKS": "0"}
    return run("git", *args, cwd=tree, env={**own, **fence}).rstrip("\n")


def rank(version: str) -> int:
    """Number the releases. A major version lasts for about twenty."""
    major, minor = map(int, version.split(".")[:2])
    return major * 20 + minor


def choose_base(settings: Settings, tree: Path, version: str) -> str:
    own, known = version.rpartition(".")[0], bases(settings.patches)
    if own in known:
        if settings.base_given and settings.base != own:
            raise Error(f"{tree} is Linux {version}, which contradicts BASE={settings.base}")
        return own
    if not settings.base_given:
        nearest = min(known, key=lambda name: abs(rank(name) - rank(version)))
        raise Error(
            f"{tree} is Linux {version}; there is a series for {', '.join(f'{b}.y' for b in known)}"
            f". BASE={nearest} tries the nearest, untested"
        )
    say(f"trying the series for {settings.base} on Linux {version}, which is UNTESTED")
    return settings.base


@dataclass(frozen=True)
class Tree:
    path: Path
    version: str
    checkout: bool
    patches: list[Path]
    fuzz: list[str]

    def survey(self) -> contextlib.AbstractContextManager[Survey]:
        return survey(self.path, self.patches, self.checkout, *self.fuzz)

    def check_clean(self) -> None:
        state = Path(users_git(self.path, "rev-parse", "--absolute-git-dir"))
        if any((state / name).exists() for name in source.UNFINISHED):
            raise Error(
                f"{self.path} is in the middle of a git am, rebase or merge; finish or abort it"
            )
        if (state / "index.lock").exists():
            raise Error(f"{state}/index.lock exists; wait for the git that holds it, or delete it")
        names = source.touched(self.patches)
        changes = users_git(self.path, "status", "--porcelain", "--untracked-files=no")
        # These are changes that git status keeps quiet about.
        listed = users_git(self.path, "ls-files", "-v", "--cached", "--others", "--", *names)
        hidden = [line[2:] for line in listed.splitlines() if not line.startswith("H")]
        if in_the_way := [name for name in hidden if (self.path / name).exists()]:
            raise Error(f"git does not track changes to {in_the_way[0]} in {self.path}; move it")
        if changes:
            raise Error(f"{self.path} has uncommitted changes; commit or stash them:\n{changes}")

    def identity(self, *roles: str) -> dict[str, str]:
        try:
            found = re.match(
                r"(.*) <(.*)> (.*)", users_git(self.path, "var", "GIT_COMMITTER_IDENT")
            )
        except Error:
            found = None
        name, email = (found[1], found[2]) if found else (source.NAME, source.EMAIL)
        if self.checkout and not found:
            say(f"git has no identity for you; committing as {name} <{email}>")
        fields = {"NAME": name, "EMAIL": email, "DATE": found[3] if found else ""}
        return {f"GIT_{role}_{key}": value for role in roles for key, value in fields.items()}

    def receive(self, work: Path, before: str) -> None:
        """Give the tree the commits and files that the scratch repository has gained."""
        commits: tuple[str, ...] = ()
        if self.checkout:
            commits = before, git(work, "rev-parse", "HEAD")
            pack = self.path / git(self.path, "rev-parse", "--git-path", "objects/pack/pack")
            span = f"HEAD\n^{before}\n"
            data = git(work, "pack-objects", "-q", "--revs", work / ".git/new", feed=span)
            pack.parent.mkdir(exist_ok=True)
            for suffix in ("pack", "idx"):
                name = pack.with_name(f"pack-{data}.{suffix}")
                name.with_suffix(".tmp").write_bytes(
                    (work / f".git/new-{data}.{suffix}").read_bytes()
                )
                name.with_suffix(".tmp").replace(name)
        names = git(work, "diff", "--name-only", "--no-renames", before, "HEAD").splitlines()
        change.replace(self.path, {name: work / name for name in names}, commits)


@contextlib.contextmanager
def users_tree(settings: Settings, target: str) -> Iterator[Tree]:
    if not settings.kernel:
        raise Error(f"name the kernel tree: make {target} KERNEL=path")
    path = settings.kernel.resolve()
    version = source.tree_version(path, path)
    base = choose_base(settings, path, version)
    patches = source.patches(settings.patches / base)
    host.need("git")
    with change.alone_in(path):
        checkout = (path / ".git").exists() and bool(users_git(path, "ls-files", "Makefile"))
        yield Tree(path, version, checkout, patches, ["-C1"] * (not version.startswith(f"{base}.")))


def parts(patches: Sequence[Path], applied: Sequence[Path]) -> str:
    """Name the postings of the patches that are applied."""
    names = []
    for name in dict.fromkeys(map(posting_of, applied)):
        have, every = ([*map(posting_of, each)].count(name) for each in (applied, patches))
        names.append(name + f" ({have} of {every} patches)" * (have != every))
    return ", ".join(names)


def foreign(tree: Tree, found: Survey) -> str:
    file = tree.path / RELEASE_FILE
    its = release_in(file.read_text(errors="replace")) if file.exists() else ""
    ours = release_of(tree.patches)
    what = f"release {its}" if its and its != ours else "another release or an edited copy"
    return (
        f"{tree.path} has {what} of the series, and not the one in {tree.patches[0].parent}: "
        f"it differs from {found.altered[0].name}. To remove it, run "
        "'make unapply KERNEL=... PATCHES=folder' with the patches/ folder that it came from, "
        "or revert its commits"
    )


def status(settings: Settings) -> None:
    with users_tree(settings, "status") as tree:
        if change.unfinished(tree.path):
            raise Error(f"a killed run left {tree.path} half changed; run that command again")
        # What counts is the files as they are, committed or not.
        with survey(tree.path, tree.patches, False, *tree.fuzz) as found:
            if found.altered:
                print(foreign(tree, found))
            elif not found.applied:
                print(f"{tree.path} is Linux {tree.version} without the series")
            else:
                whole = "all" if found.applied == tree.patches else "part"
                release = release_of(tree.patches) or "1 or 2"
                print(f"{tree.path} is Linux {tree.version} with {whole} of release {release}")
                print(f"parts: {parts(tree.patches, found.applied)}")


def missing(tree: Tree, found: Survey, part: str) -> list[Path]:
    """Return the patches of a part that the tree lacks."""
    if found.altered:
        raise Error(foreign(tree, found))
    wanted = [p for p in tree.patches if in_part(p, part) and p not in found.applied]
    if not wanted:
        what = f"PART={part}" if part else "the series"
        raise Error(f"{what} is already applied to {tree.path}")
    for name in set(map(posting_of, wanted)) - {DOWNSTREAM}:
        for need in POSTINGS.get(name, ()):
            if any(posting_of(p) == need and p not in found.applied + wanted for p in tree.patches):
                raise Error(f"this part needs PART={need} first")
    return wanted


def apply(settings: Settings) -> None:
    with users_tree(settings, "apply") as tree:
        recovered = change.recover(tree.path)
        if tree.checkout:
            tree.check_clean()
        with tree.survey() as found:
            if recovered and all(
                p in found.applied for p in tree.patches if in_part(p, settings.part)
            ):
                return
            wanted, work = missing(tree, found, settings.part), found.work
            git(work, "reset", "-q", "--hard")
            before, identity = git(work, "rev-parse", "HEAD"), tree.identity("COMMITTER")
            for patch in wanted:
                try:
                    git(work, "am", "-q", *tree.fuzz, patch, **identity)
                except Error as error:
                    if any(half_of(p) == "refcount" for p in wanted):
                        check_release(tree.version)
                    said = "\n".join(re.findall(r"(?m)^error: (.*)", error.output)) or error.output
                    raise Error(f"{patch.name} conflicts with {tree.path}:\n{said}") from error
            tree.receive(work, before)
        how = f"as commits on top of {before[:12]}" if tree.checkout else "which is no git checkout"
        say(f"applied {len(wanted)} patches to {tree.path}, {how}")
        if "arm64" in map(posting_of, wanted):
            say("now enable CONFIG_ARM64_FAST_REFCOUNT")


def unapply(settings: Settings) -> None:
    if settings.part:
        raise Error("make unapply takes out every part; apply those that you want again afterwards")
    with users_tree(settings, "unapply") as tree:
        recovered = change.recover(tree.path)
        if tree.checkout:
            tree.check_clean()
        with tree.survey() as found:
            if found.altered:
                raise Error(foreign(tree, found))
            if not found.applied and recovered:
                return
            if not found.applied:
                raise Error(f"{tree.path} does not have the series")
            before = git(found.work, "rev-parse", "HEAD")
            message = "Remove the arm64-fast-refcount series"
            git(found.work, "commit", "-qm", message, **tree.identity("AUTHOR", "COMMITTER"))
            tree.receive(found.work, before)
        how = ", in one new commit" * tree.checkout
        say(f"took {len(found.applied)} patches out of {tree.path}{how}")
