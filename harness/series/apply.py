# SPDX-License-Identifier: GPL-2.0
"""make apply, make status and make unapply, on a user's own tree.

Each goes by what the files hold, and tries its change on a copy of them first.
"""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from .. import host
from ..host import Error, say
from ..kernel import source
from ..postings import half_of, in_part, is_fix, needs, own_to, posting_of
from ..settings import Settings, check_release, choose_base, lacking
from . import checkout
from .checkout import users_git
from .survey import RELEASE_FILE, Piece, pieces, release_of, survey


def content(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None


class Tree:
    def __init__(self, settings: Settings, path: Path, work: Path, changing: bool) -> None:
        self.path, self.work, self.version = path, work, source.tree_version(path, path)
        base = choose_base(settings, path, self.version)
        self.patches = source.patches(settings.patches / base)
        self.fuzz = ["-C1"] * (not self.version.startswith(f"{base}."))
        self.checkout = (path / ".git").exists() and bool(users_git(path, "ls-files", "Makefile"))
        self.names = names = source.touched(self.patches)
        if self.checkout and changing:
            checkout.check_clean(path, names)
        if changing:
            shutil.rmtree(path / host.DRAFTS, ignore_errors=True)
        source.git(work, "init", "-q")
        self.read = {name: content(path / name) for name in names}
        for name, data in self.read.items():
            if data is not None:
                host.write_if_changed(work / name, data)
        if self.checkout:
            # Git has those that a sparse checkout leaves out, and has them with LF line ends.
            known, edited = (users_git(path, "ls-files", o, *names).split() for o in ("-c", "-m"))
            for name in set(known) - set(edited):
                host.write_if_changed(work / name, users_git(path, "show", f":{name}").encode())
        copy = Path(shutil.copytree(work, work / ".git/survey", ignore=lambda *_: [".git"]))
        source.git(copy, "init", "-q")
        self.there, self.altered = survey(copy, self.patches, *self.fuzz)
        self.begun = {piece.patch for piece in self.there}
        if self.altered and changing:
            raise Error(self.foreign())

    def foreign(self) -> str:
        its, ours = release_of([self.work / RELEASE_FILE]), release_of(self.patches)
        what = f"release {its}" if its and its != ours else "another release or an edited copy"
        blamed = {file: patch.name for patch, file in self.altered}
        return (
            f"{self.path} has {what} of the series, and not the one in {self.patches[0].parent}:\n"
            + "".join(f"  {file} differs from {name}\n" for file, name in blamed.items())
            + "To remove it, undo the edit or revert its commits, or run 'make unapply "
            "KERNEL=... PATCHES=folder' with the patches/ folder that it came from.\n"
            f"{host.ROOT / 'CHANGELOG.md'} has the steps to upgrade from an earlier release"
        )

    def change(self, steps: Sequence[Piece], *options: str, title: str = "") -> None:
        for piece in steps:
            try:
                piece.apply(self.work, *self.fuzz, *options)
            except Error as error:
                if half_of(piece.patch) == "refcount":
                    check_release(self.version)
                said = error.output.replace("error: ", "")
                raise Error(f"{piece.patch.name} conflicts with {self.path}:\n{said}") from error
        files = {self.path / piece.file: self.work / piece.file for piece in steps}
        host.check_writable(files)
        if self.checkout:
            checkout.commit(self.path, steps, self.work, *self.fuzz, *options, title=title)
            return
        for name in (piece.file for piece in steps):
            if content(self.path / name) != self.read[name]:
                raise Error(f"{self.path / name} was saved meanwhile; nothing has been changed")
        host.replace_files(self.path, files)


@contextlib.contextmanager
def users_tree(settings: Settings, target: str) -> Iterator[Tree]:
    if not settings.kernel:
        raise Error(f"name the kernel tree: make {target} KERNEL=path")
    host.need("git")
    with host.alone_in(settings.kernel), tempfile.TemporaryDirectory() as work:
        yield Tree(settings, settings.kernel.resolve(), Path(work), target != "status")


def status(settings: Settings) -> None:
    with users_tree(settings, "status") as tree:
        if tree.altered:
            return print(tree.foreign())
        absent = [piece for piece in pieces(tree.patches) if piece not in tree.there]
        release = release_of(tree.patches) or "1 or 2"
        what = f"with {'part' if absent else 'all'} of release {release}"
        print(
            f"{tree.path} is Linux {tree.version}",
            "without the series" if all(map(is_fix, tree.begun)) else what,
        )
        have, every = [posting_of(p) for p in sorted(tree.begun)], [*map(posting_of, tree.patches)]
        counts = {name: (have.count(name), every.count(name)) for name in have}
        if parts := [name + f" ({a} of {b} patches)" * (a != b) for name, (a, b) in counts.items()]:
            print("parts:", ", ".join(parts))
        for patch, file in (piece for piece in absent if piece.patch in tree.begun):
            print(f"{file} lacks {patch.name}; if a run was killed, run it again")
        if tree.checkout and users_git(tree.path, "status", "--porcelain", "--", *tree.names):
            print("the files differ from HEAD, by an edit or a killed run; see git status")
        if (tree.path / host.DRAFTS).exists():
            print(f"a killed run left {host.DRAFTS}, which apply or unapply removes")


def apply(settings: Settings) -> None:
    with users_tree(settings, "apply") as tree:
        folder = tree.patches[0].parent
        if missing := lacking(folder):
            lack = f"the series for {folder.name} lacks these parts: {', '.join(missing)}"
            if settings.part in missing:
                raise Error(lack)
            say(lack)
        wanted = pieces([patch for patch in tree.patches if in_part(patch, settings.part)])
        if not (steps := [piece for piece in wanted if piece not in tree.there]):
            if settings.part:  # It may have come with a part that needs it.
                return say(f"PART={settings.part} is already applied to {tree.path}")
            raise Error(f"the series is already applied to {tree.path}")
        patches = {piece.patch for piece in steps}
        tree.change(steps)
        how = "as commits" if tree.checkout else "which is no git checkout"
        say(f"applied {len(patches)} patches to {tree.path}, {how}")
        if "arm64" in map(posting_of, patches):
            say("now enable CONFIG_ARM64_FAST_REFCOUNT")


def unapply(settings: Settings) -> None:
    """Nothing tells whose a fix is, as stable may have it too. So they go only if asked for."""
    with users_tree(settings, "unapply") as tree:
        going = {patch for patch in tree.begun if own_to(patch, settings.part)}
        staying = sorted(tree.begun - going)
        what = f"PART={settings.part} of the" if settings.part else "the"
        fixes = "'make unapply KERNEL=... PART=fixes' takes them out"
        if not going:
            only = f", only fixes; {fixes}" if staying and not settings.part else ""
            raise Error(f"{tree.path} does not have {what} series{only}")
        if users := {posting_of(p): p for p in staying if any(needs(p, other) for other in going)}:
            raise Error(f"first take out what builds on PART={settings.part}: {', '.join(users)}")
        steps = [piece for piece in tree.there[::-1] if piece.patch in going]
        tree.change(steps, "--reverse", title=f"Remove {what} arm64-fast-refcount series")
        say(f"took {len(going)} patches out of {tree.path}{', in one new commit' * tree.checkout}")
        if staying and not settings.part:
            say(f"left these fixes in: {', '.join(patch.name for patch in staying)}; {fixes}")
