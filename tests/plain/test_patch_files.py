# SPDX-License-Identifier: GPL-2.0
"""The patch files themselves."""

import re
import shutil
import subprocess
import unittest
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from harness import host
from harness.host import ROOT
from harness.kernel import source
from harness.postings import DOWNSTREAM, POSTINGS, half_of, in_part, is_fix, posting_of
from harness.series import backports, checkout, export, worktree
from harness.settings import DEFAULT_BASE, bases, lacking

from ..helpers.checks import check_defconfig
from ..helpers.common import SETTINGS, on_base, on_every_base, show

FOLDERS = [ROOT / "patches" / base for base in bases()]
# What checkpatch --strict may say, and why.
EXCEPTIONS = {
    "FILE_PATH_CHANGES": "MAINTAINERS has patterns or catch-alls for the new files",
    "UNKNOWN_COMMIT_ID": "a tarball has no history",
}
PER_FILE = {
    # The layout that every other trace event has.
    "Add-a-tracepoint": ("OPEN_ENDED_LINE", "PARENTHESIS_ALIGNMENT"),
    # The argument is a string literal.
    "Send-every-failed": ("MACRO_ARG_REUSE",),
    # The BUG() is mainline's.
    "7.4/0003-refcount-Send-every-failed": ("AVOID_BUG",),
    # Like unsafe_get_user(), these go to a label that they are given. Their only user passes
    # plain variables. One spelling needs no hint, and checkpatch does not know asm_inline.
    "Check-refcount_t": (
        "MACRO_ARG_REUSE",
        "MACRO_WITH_FLOW_CONTROL",
        "MACRO_ARG_UNUSED",
        "VOLATILE",
        "SPACING",
    ),
    # The arguments are register numbers.
    "tracepoint-for-every-failed": ("MACRO_ARG_REUSE",),
    # Dropping the LL/SC argument is the point.
    "drop-the-LL-SC": ("MACRO_ARG_UNUSED",),
    # These test that a lock is free, and without lockdep.
    "lockref-Add-a-KUnit": ("USE_LOCKDEP",),
    "lockref-Test-the": ("USE_LOCKDEP",),
    # 6.12 cannot register a const table.
    "6.12/0013-lockref-Make-the-retry": ("CONST_STRUCT",),
    "6.12/0020-refcount-Add-an-option": ("CONST_STRUCT",),
    # checkpatch does not see that DEFINE_STATIC_KEY_FALSE() defines what is exported.
    # The next patch documents the parameters, so that the bases can share this one.
    "Add-the-controls": ("EXPORT_SYMBOL", "UNDOCUMENTED_SETUP"),
    # printk_deferred() has no form with a level.
    "aim-fail-nth": ("UNNECESSARY_KERN_LEVEL",),
    # Loops over a table, and expectations that print what they looked at.
    "Turn-a-stack": ("MACRO_ARG_REUSE",),
    "KUnit-tests-for-the-ledger": ("MACRO_ARG_REUSE",),
    # With the ledger off, a macro does not even look at its arguments.
    "-Follow-": ("MACRO_ARG_REUSE",),
    # Kbuild defines the symbols.
    "dt_overlay/apply.c": ("AVOID_EXTERNS",),
    # Macros that generate functions.
    "bench/ops.c": ("COMPLEX_MACRO", "MACRO_ARG_REUSE"),
    "sites.c": ("COMPLEX_MACRO", "MACRO_ARG_REUSE", "MULTISTATEMENT_MACRO_USE_DO_WHILE"),
    "threads.c": ("COMPLEX_MACRO", "MACRO_ARG_REUSE"),
    "bugs.c": ("MACRO_ARG_REUSE",),
    # The macro's arguments are no parameter list; & needs its parentheses.
    "rivals.h": ("PARENTHESIS_ALIGNMENT", "UNNECESSARY_PARENTHESES"),
    # User space has none of the kernel's types and macros. The externs are the linker's.
    "refcount-bench/": ("PREFER_KERNEL_TYPES", "PREFER_DEFINED_ATTRIBUTE_MACRO"),
    "refcount-bench/kernel.c": ("AVOID_EXTERNS", "COMPLEX_MACRO", "FUNCTION_ARGUMENTS"),
    # It is the answer to a system call.
    "refcount-bench/start.c": ("ENOSYS",),
}


def checkpatch(tree, path, *options):
    name = f"{path.parent.name}/{path.name}"
    ignored = [
        *EXCEPTIONS,
        *(t for part, types in PER_FILE.items() if part in name for t in types),
    ]
    command = ["perl", "scripts/checkpatch.pl", "--strict", "--show-types", "--no-signoff"]
    command += ["--ignore", ",".join(ignored), *options, path]
    return subprocess.run(command, cwd=tree, capture_output=True, text=True).stdout


def checkpatch_jobs():
    patches = {p.resolve() for folder in FOLDERS for p in source.patches(folder)}
    sources = (file for top in ("guest/*", "bench") for file in ROOT.glob(f"{top}/**/*.[ch]"))
    return [(patch,) for patch in sorted(patches)] + [(file, "--file") for file in sorted(sources)]


class Checked(unittest.TestCase):
    def assert_clean(self, jobs):
        tree = source.tree(on_base(bases()[0]), "patched")
        with ThreadPoolExecutor(2) as pool:
            for job, output in zip(
                jobs, pool.map(lambda job: checkpatch(tree, *job), jobs), strict=True
            ):
                with self.subTest(str(job[0].relative_to(ROOT))):
                    self.assertTrue("has no obvious style problems" in output, output)


class Series(Checked):
    def test_checkpatch_of_what_differs_from_the_last_commit(self):
        """The first patch is always among them, so that checkpatch has run."""
        said, (first, *rest) = "", checkpatch_jobs()
        if (ROOT / ".git").exists():
            said = checkout.users_git(ROOT, "status", "--porcelain", "-uall", "--no-renames", "-z")
        changed = {ROOT / entry[3:] for entry in said.split("\0")}
        self.assert_clean([first, *(job for job in rest if job[0] in changed)])

    def test_changelogs(self):
        for patch in (patch for folder in FOLDERS for patch in source.patches(folder)):
            text = patch.read_text()
            self.assertEqual(re.findall(r"(?m)^[\w-]+-by: .*", text), ["Assisted-by: LLM"], patch)
            notes = re.findall(r"\n\[ (?:Backport|Port) from (\S+): ", text)
            self.assertEqual(notes, [DEFAULT_BASE] * (patch.resolve().parent != FOLDERS[0]), patch)

    def test_every_difference_between_the_bases_is_on_record(self):
        for folder in FOLDERS[1:]:
            self.maxDiff, advice = 2000, "carry the change to every base, or run 'make backports'"
            record = (folder / "differences").read_text("utf-8")
            self.assertEqual(backports.differences(folder), record, advice)

    def test_every_base_has_the_generic_code_first(self):
        for folder in FOLDERS:
            patches, order = source.patches(folder), [*POSTINGS, DOWNSTREAM]
            postings = list(dict.fromkeys(map(posting_of, patches)))
            self.assertEqual(postings, [name for name in order if name not in lacking(folder)])
            tuning = source.touched([patch for patch in patches if in_part(patch, "tuning")])
            self.assertIn("include/asm-generic/refcount.h", tuning)
            self.assertEqual([name for name in tuning if "arm64" in name], [])

    def test_the_ledger_has_nothing_of_arm64_and_any_kind_of_count_can_be_dropped(self):
        for folder in (folder for folder in FOLDERS if "ledger" not in lacking(folder)):
            ledger = [patch for patch in source.patches(folder) if in_part(patch, "ledger")]
            self.assertEqual([name for name in source.touched(ledger) if "arch/" in name], [])
            kinds = [patch for patch in ledger if "-Follow-" in patch.name]
            files = [name for patch in kinds for name in source.touched([patch])]
            self.assertCountEqual(files, set(files))
            self.assertIn("include/linux/netdevice.h", files)

    def test_later_patches_only_add_to_the_path_of_a_failed_check(self):
        for folder in FOLDERS:
            ours = set()
            for patch in (patch for patch in source.patches(folder) if not is_fix(patch)):
                diff = patch.read_text().partition("+++ b/lib/refcount.c\n")[2]
                diff = diff.partition("diff --git")[0]
                self.assertEqual(ours & set(re.findall(r"(?m)^-(.*\w.*)", diff)), set(), patch)
                ours |= set(re.findall(r"(?m)^\+(.*)", diff))
            self.assertIn("\trefcount_warn(e, e->type);", ours)


class SlowSeries(Checked):
    def test_checkpatch(self):
        self.assert_clean(checkpatch_jobs())

    @on_every_base
    def test_mainlines_switch_is_left_alone(self):
        theirs = show(source.mainline(self.settings), "lib/refcount.c")
        switch = re.search(r"(?s)\n\tswitch \(t\) \{.*?\n\t}\n}\n", theirs)[0]
        self.assertIn(switch, show(source.patched(self.settings), "lib/refcount.c"))

    def test_each_cover_letter_goes_to_the_maintainers_of_all_that_it_patches(self):
        tree, patches = source.tree(on_base(bases()[0]), "patched"), source.patches(FOLDERS[0])
        script = (
            "perl",
            "scripts/get_maintainer.pl",
            "--nogit",
            "--nogit-fallback",
            "--nokeywords",
        )
        for name in POSTINGS:
            files = source.touched([patch for patch in patches if posting_of(patch) == name])
            said = host.run(*script, "--norolestats", "-f", *files, cwd=tree)
            head = (FOLDERS[0] / f"cover-letter-{name}.txt").read_text("utf-8").partition("\n\n")[0]
            wanted, has = (set(re.findall(r"[\w.+-]+@[\w.-]+", text)) for text in (said, head))
            with self.subTest(name):
                self.assertTrue(wanted)
                self.assertEqual(wanted - has, set())

    def test_round_trip(self):
        def state(folder):
            return {f.name: (f.is_symlink(), f.read_bytes()) for f in folder.iterdir()}

        mainline = source.version(SETTINGS)
        with host.scratch(SETTINGS.cache, "round-trip") as work:
            patches = shutil.copytree(ROOT / "patches", work / "patches", symlinks=True)
            copy = replace(SETTINGS, patches=patches, tree=work / "linux")
            worktree.create(copy)
            for patch in copy.patch_dir.glob("*.patch"):
                patch.unlink()
                patch.touch()
            worktree.remember(copy.tree, copy.patch_dir)
            export.export(copy)
            ours, exported = state(SETTINGS.patch_dir), state(copy.patch_dir)
        if f"Linux {mainline}\n".encode() not in ours["series"][1]:
            # Another stable release has other blobs and line numbers.
            moved = re.compile(rb"(?m)^(index |@@ |# Exported from ).*")
            ours, exported = (
                {n: (link, moved.sub(b"", data)) for n, (link, data) in files.items()}
                for files in (ours, exported)
            )
        self.assertEqual(sorted(ours), sorted(exported))
        self.assertEqual([name for name in ours if ours[name] != exported[name]], [])

    @on_every_base
    def test_parts_apply_with_only_what_they_need(self):
        everything, order = source.patches(self.settings.patch_dir), [*POSTINGS, DOWNSTREAM]
        postings = [posting_of(patch) for patch in everything]
        self.assertEqual((postings, set(postings)), (sorted(postings, key=order.index), set(order)))
        parts = [[p for p in everything if half_of(p) == half] for half in ("refcount", "lockref")]
        for name, needs in POSTINGS.items():
            parts.append([p for p in everything if posting_of(p) in (name, *needs)])
        fixes = [[patch] for patch in everything if is_fix(patch)]
        self.assertTrue(fixes)
        for part in parts + fixes:
            span = f"{source.mainline(self.settings)}..{source.apply(self.settings, part)}"
            self.assertEqual(
                int(source.stored(self.settings, "rev-list", "--count", span)), len(part)
            )

    @on_every_base
    def test_the_ledger_applies_before_the_other_parts_too(self):
        everything = source.patches(self.settings.patch_dir)
        first = sorted(everything, key=lambda patch: posting_of(patch) != "ledger")
        usual, other = (source.apply(self.settings, each) for each in (everything, first))
        self.assertEqual(source.stored(self.settings, "diff", usual, other), "")

    def test_defconfig_has_no_warning(self):
        check_defconfig(self, SETTINGS)
