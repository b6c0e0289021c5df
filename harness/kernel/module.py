# SPDX-License-Identifier: GPL-2.0
"""MODULE=: build a user's module in a copy, and lead its source lines back to their folder."""

import contextlib
import functools
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from ..host import Error, run, scratch
from .build import Kernel, build

BUILT = (".o", ".ko", ".cmd", ".mod", ".mod.c", ".order", ".symvers")
# What the compiler and modpost say of code that the configuration has left out.
LACKING = r"undefined|implicit|undeclared|no member named|incomplete|unknown type"
STEP = "_"  # stands for each folder on the way to the copy, as Kbuild cannot take every name


def check(path: Path) -> None:
    if path.is_dir() and any((path / name).exists() for name in ("Kbuild", "Makefile")):
        return
    if not (path.is_file() and path.suffix == ".c" and re.fullmatch(r"[\w-]+", path.stem)):
        raise Error(f"MODULE={path} is no folder with a Kbuild or Makefile, and no plain name.c")


def home(path: Path) -> Path:
    return (path if path.is_dir() else path.parent).resolve()


def place(work: Path, path: Path) -> Path:
    return work.joinpath(*[STEP] * len(home(path).parents))


def copy(path: Path, work: Path) -> list[Path]:
    """Copy a module, among links to all that is around it. Return the ways out of the copy."""
    source, folder = home(path), place(work, path)
    folder.mkdir(parents=True, exist_ok=True)
    for real, mirror in zip(source.parents, folder.parents, strict=False):
        with contextlib.suppress(PermissionError):
            for entry in (entry for entry in real.iterdir() if entry.name != STEP):
                (mirror / entry.name).symlink_to(entry)
    if path.is_dir():
        found = [p for p in source.rglob("*") if ".git" not in p.relative_to(source).parts]
        links = [p for p in found if p.is_symlink() and p.is_dir()]
        files = [p for p in found if p.is_file() and not p.name.endswith(BUILT)]
    else:
        (folder / "Kbuild").write_text(f"obj-m := {path.stem}.o\n")
        beside = [p for p in source.iterdir() if not p.name.endswith(BUILT)]
        links, files = [p for p in beside if p.suffix in (".c", ".h") or p.is_dir()], []
    for entry in (*files, *links):
        (new := folder / entry.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        if entry in links:
            new.symlink_to(entry)
        else:
            shutil.copy(entry, new)
    return [Path(".."), *(link.relative_to(source) for link in links if path.is_dir())]


def in_users_folder(kernel: Kernel, text: str) -> str:
    """Replace each path of the copy by the user's own."""
    if not (path := kernel.settings.module):
        return text
    work = kernel.settings.cache / "tmp/module"

    def original(match: re.Match[str]) -> str:
        inside = os.path.relpath(work / match[1], place(work, path))
        return os.path.normpath(home(path) / inside)

    roots = "|".join(re.escape(str(root)) for root in (work, work.resolve()))
    return re.sub(rf"(?:{roots})/([^\s:]+)", original, text)


def complaint(kernel: Kernel, log: Path) -> str:
    lines = in_users_folder(kernel, log.read_text(errors="replace")).splitlines()
    noise = r"make(\[\d+\])?: (Entering|Leaving|\*\*\* \[)|  [A-Z]+( \[M\])? "
    said = [line for line in lines if not re.match(noise, line)]
    first = next((n for n, line in enumerate(said) if re.search(r"(?i)error:", line)), 0)
    text = "\n".join(said[max(0, first - 3) :][:25])
    if re.search(LACKING, text):
        text += "\nIf this kernel lacks an option that the module needs, add it: OPTIONS=NAME"
    return f"MODULE={kernel.settings.module} does not build; see {log}:\n{text}"


@functools.cache
def users_modules(kernel: Kernel) -> list[Path]:
    """Return what MODULE= builds, with debug information."""
    if not (path := kernel.settings.module):
        return []
    check(path)
    out = build(kernel).out / "external/users"
    shutil.rmtree(out, ignore_errors=True)
    (out / "stripped").mkdir(parents=True)
    with scratch(kernel.settings.cache, "module") as work:
        folder, exits = place(work, path), copy(path, work)
        # An object behind a link would be written among the user's files.
        plain = [way for way in exits if re.fullmatch(r"[\w./+-]+", str(way))]
        refusal = "$(error $@ is outside MODULE=; name a folder that holds all the sources)"
        ways = (way for name in plain for way in (name, folder / name))
        rules = [f"--eval={way}/%.o: FORCE; {refusal}" for way in ways]
        try:
            kernel.make(
                *rules, f"M={folder}", f"PWD={folder}", "KCFLAGS=-g", "modules", log="users"
            )
        except Error as error:
            raise Error(complaint(kernel, kernel.out / "users.log")) from error
        names = (folder / "modules.order").read_text().split()
        made = [Path(shutil.copy(folder / Path(name).with_suffix(".ko"), out)) for name in names]
    if not made:
        raise Error(f"MODULE={path} builds no module; does it have an obj-m line?")
    tools = kernel.compiler
    strip = tools.llvm_tool("llvm-strip") if tools.llvm else f"{tools.cross}strip"
    for file in made:
        run(strip, "--strip-debug", "-o", for_the_guest(file), file)
    return made


def for_the_guest(module: Path) -> Path:
    """A hunt loads a module thousands of times, so that copy has no debug information."""
    return module.parent / "stripped" / module.name


def load_and_unload(files: Sequence[Path]) -> str:
    load = [f"insmod /{file.name}" for file in files]
    return "; ".join(load + [f"rmmod {file.stem}" for file in reversed(files)])
