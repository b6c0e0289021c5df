# SPDX-License-Identifier: GPL-2.0
"""Each patch alone, the documentation, the documented kunit.py line and the benchmark."""

import re
import shlex
import sys
import unittest
from dataclasses import replace
from pathlib import Path

from harness import bench, host, kernels, limits, report, source, window
from harness.build import Kernel
from harness.postings import POSTINGS, posting_of
from harness.settings import CPUS

from ..support import SETTINGS

PAGE = "Documentation/arch/arm64/refcount.rst"
COMPILERS = ("gcc", "gcc-15", "clang-19", "clang-22")
# Users of the headers, to go with the files that a patch touches itself.
ALWAYS = ["lib/refcount.o", "lib/lockref.o", "lib/klist.o", "kernel/pid.o"]


def objects(names):
    return {str(Path(name).with_suffix(".o")) for name in names if name.endswith((".c", ".S"))}


class EachPatch(unittest.TestCase):
    def warnings(self, commit, targets):
        """Compile with W=1, and with all options that exist at that commit."""
        tree, out = source.checkout(SETTINGS, "each-patch", commit), self.kernel.out
        (out / ".config").write_text(self.wanted)
        self.kernel.make("olddefconfig", src=tree)
        for name in targets:
            (out / name).unlink(missing_ok=True)
        # The handler comes a few patches before the option that selects it.
        output = self.kernel.make("W=1", "KCFLAGS=-DCONFIG_REFCOUNT_TRAP=1", *targets, src=tree)
        return {re.sub(r":\d+", "", line) for line in re.findall(r"(?im)^.*\bwarning:.*", output)}

    def test_builds_alone_without_a_new_warning(self):
        def git(*args):
            return source.stored(SETTINGS, *args).splitlines()

        self.kernel = Kernel(SETTINGS, "each-patch", (*kernels.TESTED, "demo", "history"))
        self.kernel.configure()
        self.wanted = (self.kernel.out / ".config").read_text()
        (self.kernel.out / "configured").unlink()
        stock = source.stock(SETTINGS)
        series = f"{stock}..{source.patched(SETTINGS)}"
        built = {*ALWAYS, *objects(git("diff", "--name-only", "--diff-filter=M", series))}
        known = self.warnings(stock, built)
        for commit in git("rev-list", "--reverse", series):
            changed = git("diff", "--name-only", f"{commit}~", commit)
            if not any(name.endswith((".c", ".h")) for name in changed):
                continue
            with self.subTest(git("log", "-1", "--format=%s", commit)[0]):
                built |= objects(changed)
                self.assertEqual(self.warnings(commit, {*ALWAYS, *objects(changed)}) - known, set())
                # In place of a link: what the series refers to, it has defined by now.
                listing = host.run("aarch64-linux-gnu-nm", *built, cwd=self.kernel.out)
                names = re.findall(r"(?m) (\w) (\w*(?:refcount|lockref)\w*)$", listing)
                defined = {name for kind, name in names if kind != "U"}
                self.assertEqual({name for _, name in names} - defined, set())


class EachPosting(unittest.TestCase):
    # A symbol that only a kernel with the posting, and its option if any, has.
    PROOF = {
        "lkdtm": "lkdtm_REFCOUNT_EXTRA_PUT",
        "lockref": "lockref_retries",
        "generic": "refcount_saturate_from",
        "arm64": "refcount_brk_handler",
        "lse-only": "__no_lse_support",
    }

    def test_links_with_only_what_it_needs(self):
        """The first two change no common header, so they share most of a build."""
        self.assertEqual(set(self.PROOF), set(POSTINGS))
        kernel = Kernel(SETTINGS, "each-posting", ("postings", "fast", "lse-only"))
        kernel.configure()
        wanted = (kernel.out / ".config").read_text()
        (kernel.out / "configured").unlink()
        everything = source.patches(SETTINGS.patch_dir)
        for name, symbol in self.PROOF.items():
            with self.subTest(name):
                part = [p for p in everything if posting_of(p) in (name, *POSTINGS[name].needs)]
                tree = source.checkout(SETTINGS, "each-patch", source.apply(SETTINGS, part))
                (kernel.out / ".config").write_text(wanted)
                kernel.make("olddefconfig", src=tree)
                kernel.make("KCFLAGS=-Werror", "vmlinux", src=tree)
                self.assertRegex((kernel.out / "System.map").read_text(), rf" {symbol}\n")


class Documentation(unittest.TestCase):
    def test_sphinx_and_kernel_doc_have_no_warning(self):
        host.need("sphinx-build")
        tree, touched = source.tree(SETTINGS), source.touched(source.patches(SETTINGS.patch_dir))
        code = [name for name in touched if name.endswith((".c", ".h"))]
        tool = next(tree.glob("[st]*/**/kernel-doc"))
        self.assertIn("refcount_saturate", host.run(tool, *code, cwd=tree))
        host.run(tool, "-none", "-Werror", *code, cwd=tree)

        pages = [name.removeprefix("Documentation/") for name in touched if name.endswith(".rst")]
        pages.append("core-api/refcount-vs-atomic.rst")
        with host.scratch(SETTINGS.cache, "sphinx") as out:
            # Building these alone leaves links to and from the other pages unresolved.
            options = ("-D", f"include_patterns={','.join(pages)}", "-D", f"root_doc={PAGE[14:-4]}")
            env = {"srctree": str(tree), "PYTHONDONTWRITEBYTECODE": "1"}
            host.run(
                "sphinx-build", *options, "-w", out / "log", tree / "Documentation", out, env=env
            )
            self.assertTrue(all((out / page).with_suffix(".html").exists() for page in pages))
            lines = (out / "log").read_text().replace(str(tree), "").splitlines()
        ours = [
            line for line in lines if re.search("refcount|lockref|lse-only|sysctl/kernel", line)
        ]
        self.assertEqual([line for line in ours if "included in any toctree" not in line], [])

    def test_the_kunit_line_works(self):
        line = re.search(
            r"(?s)  (tools/testing/kunit/kunit.py.*?)\n\n",
            (source.tree(SETTINGS) / PAGE).read_text(),
        )[1]
        out = SETTINGS.cache / SETTINGS.base / "build/kunit"
        for cpu in CPUS.values():
            command = shlex.split(line.replace("\\\n", "").replace(CPUS["LSE"], cpu))
            log = out / f"{cpu}.log"
            host.run_long(
                "kunit.py",
                log,
                sys.executable,
                "-B",
                *command,
                f"--build_dir={out}",
                cwd=source.tree(SETTINGS),
            )
            self.assertRegex(log.read_text(), r"Ran 15 tests: passed: 14, skipped: 1\n")


class Benchmark(unittest.TestCase):
    def test_counts_repeat_and_keep_their_limits(self):
        chosen = bench.toolchains(replace(SETTINGS, compilers=COMPILERS))
        first, second = (bench.measure(SETTINGS, chosen) for _ in range(2))
        self.assertEqual(first, second)
        race = window.second_frees(kernels.bench(SETTINGS, chosen["gcc"], "series"))
        self.assertEqual(limits.missed({**first, "second_frees": race}), [])

    def test_timed_mode(self):
        times = bench.times(SETTINGS, SETTINGS.compiler, runs=2)
        self.assertEqual(times["emulated"], not bench.kvm())
        for name in ("inc (function)", "get_put (contended)", "tcp (syscall)"):
            for column in ("generic", "series"):
                median, low, high = times["median_min_max"][name][column]["ns"]
                self.assertTrue(low <= median <= high and high != 0)
        self.assertIn("get_put (contended)", report.times(times))
