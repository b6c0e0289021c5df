# SPDX-License-Identifier: GPL-2.0
"""The patch files themselves."""

import re
import shutil
import subprocess
import unittest
from concurrent.futures import ThreadPoolExecutor

from harness import apply, host, source, worktree
from harness.host import ROOT

from .support import has_acquire, on_base, on_every_base

# What checkpatch --strict may say, and why.
EXCEPTIONS = {
    "FILE_PATH_CHANGES": "MAINTAINERS has patterns or catch-alls for the new files",
    "UNKNOWN_COMMIT_ID": "a tarball has no history",
}
PER_FILE = {
    # __refcount_saturate() drops an argument; "}" before #else is no missing blank line.
    "Let-an-architecture": ("MACRO_ARG_UNUSED", "LINE_SPACING"),
    # The layout that every other trace event has.
    "Add-a-tracepoint": ("OPEN_ENDED_LINE", "PARENTHESIS_ALIGNMENT"),
    # checkpatch does not know asm_inline. The asm is laid out as in the rest of those files.
    "flag-setting-clones": ("VOLATILE", "OPEN_ENDED_LINE"),
    # asm_inline again; only one arm of __refcount_return_if() runs.
    "Check-refcount_t": ("VOLATILE", "COMPLEX_MACRO", "MACRO_ARG_REUSE"),
    # The arguments are register numbers.
    "test-for-the-refcount_t-trap": ("MACRO_ARG_REUSE",),
    # These test that a lock is free, and without lockdep.
    "lockref-Add-a-KUnit": ("USE_LOCKDEP",),
    "lockref-Test-the": ("USE_LOCKDEP",),
    # 6.12 cannot register a const table.
    "6.12/0019-lockref-Make-the-retry": ("CONST_STRUCT",),
    # Macros that generate functions, and the architecture's names for its registers.
    "bench.c": ("COMPLEX_MACRO", "MACRO_ARG_REUSE", "CAMELCASE"),
    # The macro's arguments are no parameter list; & needs its parentheses.
    "rivals.h": ("PARENTHESIS_ALIGNMENT", "UNNECESSARY_PARENTHESES"),
}


def checkpatch(path, *options):
    name = f"{path.parent.name}/{path.name}"
    ignored = [
        *EXCEPTIONS,
        *(t for part, types in PER_FILE.items() if part in name for t in types),
    ]
    command = ["perl", "scripts/checkpatch.pl", "--strict", "--show-types", "--no-signoff"]
    command += ["--ignore", ",".join(ignored), *options, path]
    return subprocess.run(command, cwd=source.tree(), capture_output=True, text=True).stdout


class Series(unittest.TestCase):
    def assert_clean(self, jobs):
        with on_base(source.bases()[0]), ThreadPoolExecutor(2) as pool:
            source.tree()
            for job, output in zip(jobs, pool.map(lambda job: checkpatch(*job), jobs), strict=True):
                with self.subTest(str(job[0].relative_to(ROOT))):
                    self.assertTrue("has no obvious style problems" in output, output)

    def test_checkpatch(self):
        patches = {
            p.resolve() for b in source.bases() for p in source.patches(ROOT / "patches" / b)
        }
        self.assert_clean([(patch,) for patch in sorted(patches)])
        self.assert_clean([(file, "--file") for file in sorted((ROOT / "guest").rglob("*.[ch]"))])

    @on_every_base
    def test_changelogs(self):
        bases = source.bases()
        for patch in source.patches():
            text = patch.read_text()
            self.assertEqual(re.findall(r"(?m)^[\w-]+-by: .*", text), ["Assisted-by: LLM"], patch)
            newer = bases[: bases.index(patch.resolve().parent.name)]
            notes = re.findall(r"\n\[ Backport from (\S+): ", text)
            self.assertEqual([base in newer for base in notes], [True] * bool(newer), patch)

    def test_round_trip(self):
        def state(folder):
            return {f.name: (f.is_symlink(), f.read_bytes()) for f in folder.iterdir()}

        source.store()
        with host.scratch("round-trip") as work:
            copy = (
                shutil.copytree(ROOT / "patches", work / "patches", symlinks=True) / source.base()
            )
            worktree.create(work / "linux", copy)
            for patch in copy.glob("*.patch"):
                patch.unlink()
            worktree.remember(work / "linux", copy)
            worktree.export(work / "linux", copy)
            ours, exported = state(source.patch_dir()), state(copy)
        if f"Linux {source.version(source.stock())}\n".encode() not in ours["series"][1]:
            # Another stable release has other blobs and line numbers.
            moved = re.compile(rb"(?m)^(index |@@ |# Exported from ).*")
            ours, exported = (
                {n: (link, moved.sub(b"", data)) for n, (link, data) in files.items()}
                for files in (ours, exported)
            )
        self.assertEqual(sorted(ours), sorted(exported))
        self.assertEqual([name for name in ours if ours[name] != exported[name]], [])

    @on_every_base
    def test_parts_apply_without_each_other(self):
        everything = source.patches()
        lockref = [p for p in everything if apply.half_of(p) == "lockref"]
        fixes = [[p] for p in everything if "-refcount-Saturate-" in p.name]
        self.assertEqual(len(fixes), 1 + has_acquire())
        for dropped in (lockref, set(everything) - set(lockref), *fixes, sum(fixes, [])):
            commit = source.apply([p for p in everything if p not in dropped])
            count = source.git(source.store(), "rev-list", "--count", f"{source.stock()}..{commit}")
            self.assertEqual(int(count), len(everything) - len(dropped))
