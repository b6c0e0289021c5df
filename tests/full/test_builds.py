# SPDX-License-Identifier: GPL-2.0
"""Each patch alone, the documentation, the documented kunit.py line and the benchmark."""

import re
import shlex
import sys
import unittest
from pathlib import Path

from harness import bench, host, kernels, report, source
from harness.build import Kernel
from harness.guest import CPUS

PAGE = "Documentation/arch/arm64/refcount.rst"
# Users of the headers, to go with the files that a patch touches itself.
ALWAYS = ["lib/refcount.o", "lib/lockref.o", "lib/klist.o", "kernel/pid.o"]


class EachPatch(unittest.TestCase):
    def test_builds_alone_without_a_warning(self):
        """Build what each patch touches with W=1, with all options that exist so far."""
        commits = source.git(
            source.store(), "rev-list", "--reverse", f"{source.stock()}..{source.patched()}"
        )
        out = host.cache() / source.base() / "build/each-patch"
        kernel = Kernel("each-patch", kernels.TESTED)
        kernel.configure()
        wanted = (out / ".config").read_text()
        (out / "configured").unlink()
        built = set(ALWAYS)
        for commit in commits.split():
            with self.subTest(source.git(source.store(), "log", "-1", "--format=%s", commit)):
                tree = source.checkout("each-patch", commit)
                changed = source.git(
                    source.store(), "diff", "--name-only", f"{commit}~", commit
                ).split()
                objects = [
                    str(Path(f).with_suffix(".o")) for f in changed if f[-2:] in (".c", ".S")
                ]
                if not any(name[-2:] in (".c", ".h") for name in changed):
                    continue
                (out / ".config").write_text(wanted)
                kernel.make("olddefconfig", src=tree)
                for name in {*ALWAYS, *objects}:
                    (out / name).unlink(missing_ok=True)
                output = kernel.make("W=1", *{*ALWAYS, *objects}, src=tree)
                self.assertEqual(re.findall(r"(?im)^.*\bwarning:.*", output), [])
                built.update(objects)
                # In place of a link: what the series refers to, it has defined by now.
                listing = host.run("aarch64-linux-gnu-nm", *built, cwd=out)
                names = re.findall(r"(?m) (\w) (\w*(?:refcount|lockref)\w*)$", listing)
                defined = {name for kind, name in names if kind != "U"}
                self.assertEqual({name for _, name in names} - defined, set())


class Documentation(unittest.TestCase):
    def test_sphinx_and_kernel_doc_have_no_warning(self):
        host.need("sphinx-build")
        tree, touched = source.tree(), source.touched(source.patches())
        code = [name for name in touched if name.endswith((".c", ".h"))]
        tool = next(tree.glob("[st]*/**/kernel-doc"))
        self.assertIn("refcount_saturate", host.run(tool, *code, cwd=tree))
        host.run(tool, "-none", "-Werror", *code, cwd=tree)

        pages = [name.removeprefix("Documentation/") for name in touched if name.endswith(".rst")]
        with host.scratch("sphinx") as out:
            # Building these alone leaves links to and from the other pages unresolved.
            options = ("-D", f"include_patterns={','.join(pages)}", "-D", f"root_doc={PAGE[14:-4]}")
            env = {"srctree": str(tree), "PYTHONDONTWRITEBYTECODE": "1"}
            host.run(
                "sphinx-build", *options, "-w", out / "log", tree / "Documentation", out, env=env
            )
            self.assertTrue(all((out / page).with_suffix(".html").exists() for page in pages))
            lines = (out / "log").read_text().replace(str(tree), "").splitlines()
        ours = [line for line in lines if re.search("refcount|lockref|sysctl/kernel", line)]
        self.assertEqual([line for line in ours if "included in any toctree" not in line], [])

    def test_the_kunit_line_works(self):
        line = re.search(
            r"(?s)  (tools/testing/kunit/kunit.py.*?)\n\n", (source.tree() / PAGE).read_text()
        )[1]
        out = host.cache() / source.base() / "build/kunit"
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
                cwd=source.tree(),
            )
            self.assertRegex(log.read_text(), r"Ran 15 tests: passed: 14, skipped: 1\n")


class Benchmark(unittest.TestCase):
    def test_counts_repeat_and_keep_their_limits(self):
        first, second = (bench.measure(["gcc", "clang"]) for _ in range(2))
        self.assertEqual(first, second)
        self.assertEqual(report.missed(first), [])

    def test_timed_mode(self):
        times = bench.times(runs=2)
        self.assertEqual(times["emulated"], not bench.kvm())
        for name in ("inc (function)", "get_put (contended)", "tcp (syscall)"):
            for column in ("generic", "series"):
                median, low, high = times["median_min_max"][name][column]["ns"]
                self.assertTrue(low <= median <= high and high != 0)
        self.assertIsNotNone(times["median_min_max"]["get_put (contended)"]["series"]["cycles"])
        self.assertIn("get_put (contended)", report.times(times))
