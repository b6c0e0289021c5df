# SPDX-License-Identifier: GPL-2.0
"""What a distribution needs: Debian's source package, its symbol versions, and Rust."""

import os
import re
import shutil
import textwrap
import unittest
from pathlib import Path
from unittest import mock

from harness import host
from harness.host import ROOT
from harness.kernel import download, kernels, source
from harness.kernel.apt import Apt
from harness.kernel.build import Kernel
from harness.kernel.disassembly import functions

from ..helpers.common import SETTINGS, on_base
from ..helpers.kernels import CLANG_19

# Beside the files that the series touches: they export functions on counted objects.
EXPORTERS = ("kernel/fork.o", "kernel/cred.o", "lib/kobject.o", "fs/dcache.o", "net/core/sock.o")


class Debian(unittest.TestCase):
    def recipe(self, base):
        """Run docs/packaging.md's commands in a source package that has the files they need."""
        settings = on_base(base)
        page = (ROOT / "docs/packaging.md").read_text("utf-8")
        commands = textwrap.dedent(re.search(r"(?s)\n(    mkdir debian/.*?)\n\n", page)[1])
        host.need("quilt")
        with host.scratch(settings.cache, "debian") as work:
            apt = Apt(work, "deb-src", download.DEBIAN_SUITES.get(base, download.NEWER_KERNELS))
            version = dict(download.newest_first(base, apt.versions("linux")))
            package = f"linux={version[source.version(settings)]}"
            apt.call("apt-get", "source", "--download-only", "--diff-only", package)
            (tree := work / "linux").mkdir()
            host.run("tar", "-xf", *work.glob("*.debian.tar.xz"), cwd=tree)

            queue = tree / "debian/patches"
            theirs = re.findall(r"(?m)^[^#\s]+", (queue / "series").read_text())
            ours = source.patches(settings.patch_dir)
            text = "".join((queue / name).read_text(errors="replace") for name in theirs)
            names = {*re.findall(r"(?m)^(?:---|\+\+\+) [^/\s]+/(\S+)", text), *source.touched(ours)}
            mainline = source.mainline(settings)
            names = source.stored(settings, "ls-tree", "--name-only", mainline, *names).split()
            source.stored(settings, "archive", "-o", work / "files.tar", mainline, *names)
            host.run("tar", "-xf", work / "files.tar", cwd=tree)

            host.run("sh", "-ec", commands, cwd=tree, env={"P": str(settings.patch_dir)})
            applied = (tree / ".pc/applied-patches").read_text().split()
            self.assertGreater(len(theirs), 20)
            self.assertEqual(applied[: len(theirs)], theirs)
            self.assertEqual(len(applied), len(theirs) + len(ours))
            self.assertIn("config ARM64_FAST_REFCOUNT", (tree / "arch/arm64/Kconfig").read_text())

    def test_on_the_queue_for_7_3(self):
        self.recipe("7.3")

    def test_on_the_queue_for_6_12(self):
        self.recipe("6.12")

    def test_no_symbol_version_changes_on_6_12(self):
        """Debian's 6.12 has CONFIG_MODVERSIONS, and its 7.3 does not."""
        settings = on_base("6.12")
        span = (source.mainline(settings), source.patched(settings))
        changed = source.stored(settings, "diff", "--name-only", "--diff-filter=M", *span).split()
        objects = [*EXPORTERS, *(name[:-1] + "o" for name in changed if name.endswith(".c"))]
        objects = [name for name in objects if not re.search("lkdtm|fault-inject", name)]

        def versions(name, *extra):
            fragments = ("modversions", *extra)
            tree = "patched" if extra else "mainline"
            kernel = Kernel(settings, name, fragments, tree=tree, preset="defconfig")
            kernel.configure()
            kernel.make(*objects)
            paths = (kernel.out / name for name in objects)
            records = "".join(path.with_name(f".{path.name}.cmd").read_text() for path in paths)
            return dict(re.findall(r"(?m)^#SYMVER (\S+) (\S+)", records))

        mainline, series = versions("crc-mainline"), versions("crc-series", "fast")
        self.assertLess({"refcount_warn_saturate", "lockref_get", "sk_free"}, set(mainline))
        self.assertIn("refcount_saturate_from", series)
        self.assertEqual({name: series.get(name) for name in mainline}, mainline)


def rust_tools():
    """Return a folder with rustc and bindgen. Debian 12's bindgen is too old."""
    prefix = SETTINGS.cache / "rust"
    if not (prefix / "bin/bindgen").exists():
        packages = ("rust=1.96.0", "rust-src=1.96.0")
        host.run("micromamba", "create", "-y", "-p", prefix, "-c", "conda-forge", *packages)
        install = ("install", "--debug", "--locked", "--root", prefix, "bindgen-cli@0.71.1")
        host.run(prefix / "bin/cargo", *install, env={"RUSTC": str(prefix / "bin/rustc")})
    return prefix / "bin"


class Rust(unittest.TestCase):
    def test_rust_builds_and_its_helpers_trap(self):
        """As in Debian, GCC compiles the C while bindgen parses the headers with Clang."""
        host.need(CLANG_19.cc)
        kernel = Kernel(SETTINGS, "rust", (*kernels.SMALL, "fast", "matrix/rust"))
        # This bindgen takes structures for opaque with Clang 22, in mainline too.
        library = Path(shutil.which(CLANG_19.cc)).resolve().parents[1] / "lib"
        path = f"{rust_tools()}:{os.environ['PATH']}"
        with mock.patch.dict(os.environ, PATH=path, LIBCLANG_PATH=str(library)):
            kernel.configure()
            self.assertNotRegex(kernel.make("rust/"), r"(?im)^(\S+: )?warning")
        self.assertTrue((kernel.out / "rust/kernel.o").exists())
        helpers = functions(kernel.out / "rust/helpers/helpers.o")
        trapping = {f.name for f in helpers if f.traps}
        for operation in ("inc", "dec", "dec_and_test"):
            self.assertIn(f"rust_helper_refcount_{operation}", trapping)
