# SPDX-License-Identifier: GPL-2.0
"""A release: an mbox for each base and a source tarball. Equal files give equal bytes."""

import gzip
import io
import tarfile
from pathlib import Path

from . import host, source
from .host import ROOT, say

NAME = "arm64-fast-refcount"
# Not asked of git, so that an unpacked release makes the same release again.
SOURCES = (
    *(".ci", ".gitattributes", ".gitignore", "COPYING", "Makefile", "README.md", "pyproject.toml"),
    *("configs", "docs", "guest", "harness", "patches", "tests"),
)
SUFFIXES = ("", ".c", ".config", ".h", ".log", ".md", ".patch", ".py", ".svg", ".toml", ".txt")
MTIME = 946684800


def files() -> list[Path]:
    """Leave out what editors, Python and a module build drop among the sources."""
    found = [path for name in SOURCES for path in (ROOT / name, *(ROOT / name).rglob("[!.#]*"))]
    wanted = [p for p in found if p.suffix in SUFFIXES and not p.name.endswith((".mod.c", "~"))]
    return sorted(path for path in wanted if path.is_file())


def tarball() -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for path in files():
            entry = tarfile.TarInfo(f"{NAME}/{path.relative_to(ROOT)}")
            data = b"" if path.is_symlink() else path.read_bytes()
            entry.size, entry.mtime = len(data), MTIME
            entry.mode = 0o755 if data.startswith(b"#!") else 0o644
            if path.is_symlink():
                entry.type, entry.linkname = tarfile.SYMTYPE, str(path.readlink())
            tar.addfile(entry, io.BytesIO(data))
    # Only GzipFile writes the same header with every Python.
    packed = io.BytesIO()
    with gzip.GzipFile(fileobj=packed, mode="wb", mtime=0) as file:
        file.write(buffer.getvalue())
    return packed.getvalue()


def mbox(base: str) -> bytes:
    """The cover letter stays out, because git am stops at a mail without a diff."""
    return b"\n".join(patch.read_bytes() for patch in source.patches(ROOT / "patches" / base))


def main() -> None:
    out = host.path_setting("OUT", ROOT / "dist")
    release = {f"{NAME}-{base}.mbox": mbox(base) for base in source.bases()}
    release[f"{NAME}.tar.gz"] = tarball()
    for name, data in release.items():
        host.write_if_changed(out / name, data)
        say(f"wrote {out / name}")
