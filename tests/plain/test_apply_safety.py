# SPDX-License-Identifier: GPL-2.0
"""A user's tree through its whole life, and through signals, races and odd git settings."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import time

from harness import host
from harness.host import ROOT
from harness.kernel import source
from harness.kernel.source import git
from harness.postings import POSTINGS, is_fix
from harness.series.survey import release_of

from ..helpers.common import on_every_base
from ..helpers.trees import UsersTree, contents

# Runs the harness, and sends it a signal at the last moment: before it renames its tenth file
# into place, or in a checkout before the git command that has the words given.
SABOTEUR = """
import os, pathlib, runpy, subprocess, sys
words, number, nth = sys.argv.pop(), int(sys.argv.pop()), iter(range(9, -1, -1))
rename, run = pathlib.Path.replace, subprocess.run
def replace(old, new):
    if next(nth, None) == 0:
        os.killpg(0, number)
    return rename(old, new)
def spy(command, **options):
    if words in " ".join(map(str, command)):
        os.killpg(0, number)
    return run(command, **options)
pathlib.Path.replace, subprocess.run = replace, spy
runpy.run_module("harness", run_name="__main__")
"""
# Runs the harness, and saves a file once that has read the tree.
EDITOR = """
import pathlib, runpy, sys
from harness.series import apply
saved, survey = pathlib.Path(sys.argv.pop()), apply.survey
apply.survey = lambda *args: saved.write_text("mine") and survey(*args)
runpy.run_module("harness", run_name="__main__")
"""
CHECKING_OUT = "read-tree -m -u"


class SlowLife(UsersTree):
    def older_release(self):
        """Make a series that differs from today's in one line and in its number."""
        folder = shutil.copytree(ROOT / "patches", self.tmp / "older/patches", dirs_exist_ok=True)
        today = f'RELEASE\t"{release_of(self.patches)}"'.encode()
        for patch in folder.glob("*/*.patch"):
            text = patch.read_bytes().replace(today, b'RELEASE\t"0"')
            patch.write_bytes(text.replace(b"unsigned int first, more;", b"int first, more;"))
        return folder

    def test_a_tree_with_an_older_release_is_pointed_to_the_changelog(self):
        tree = self.unpack()
        self.assert_applies(tree, f"PATCHES={self.older_release()}")
        changelog = re.escape(str(ROOT / "CHANGELOG.md"))
        advice = f"has release 0 of the series.*make unapply.*PATCHES.*{changelog}"
        self.assertRegex(self.status(tree), f"(?s){advice}")
        for target in ("apply", "unapply"):
            self.assert_refused(tree, advice, target=target)

    def test_an_edit_is_kept_or_stops_it(self):
        tree = self.unpack()
        self.assert_applies(tree)
        with (tree / "MAINTAINERS").open("a") as file:
            file.write("mine\n")
        report = tree / "lib/refcount_stats.c"
        original = report.read_bytes()
        report.write_bytes(original + b"mine\n")
        self.assert_refused(tree, "an edited copy", target="unapply")
        report.write_bytes(original)
        self.assert_applies(tree, target="unapply")
        self.assertTrue((tree / "MAINTAINERS").read_bytes().endswith(b"mine\n"))

    def test_apply_status_upgrade_and_unapply(self):
        older, release = f"PATCHES={self.older_release()}", release_of(self.patches)
        for checkout in (False, True):
            tree = self.unpack(checkout=checkout)
            first = contents(tree)
            self.assertIn("without the series", self.status(tree))
            self.assert_applies(tree, older)

            self.assertRegex(
                self.status(tree), "(?s)has release 0 of the series.*make unapply.*PATCHES"
            )
            self.assert_refused(tree, "has release 0.*make unapply")
            self.assert_refused(tree, "has release 0", target="unapply")
            self.assert_unapplies(tree, first, older)

            self.assert_applies(tree)
            self.assert_patched(tree)
            parts = ", ".join((*POSTINGS, "downstream"))
            self.assertRegex(self.status(tree), f"all of release {release}\nparts: {parts}\n")
            self.assert_unapplies(tree, first)
            self.assert_refused(tree, "does not have the series", target="unapply")
            if checkout:
                self.assertEqual(git(tree, "status", "--porcelain"), "")

    @on_every_base
    def test_two_parts_come_out_again(self):
        tree = self.unpack()
        first = contents(tree)
        for part in ("lockref", "lse-only"):
            self.assert_applies(tree, f"PART={part}")
        self.assertRegex(self.status(tree), r"part of release \d+\nparts: lockref, lse-only")
        self.assert_unapplies(tree, first)

    def test_an_edited_line_is_named_and_not_left_behind(self):
        tree = self.unpack()
        self.assert_applies(tree)
        for name, old, new, patch in (
            ("arch/arm64/Kconfig", "REFCOUNT_TRAP if MODULES", "REFCOUNT_TRAP", "DOWNSTREAM-arm64"),
            ("lib/Kconfig.debug", "KUnit test for refcount_t", "Mine", "refcount-Add-a-trace"),
            ("lib/refcount.c", "uaf __read_mostly", "uaf", "refcount-Add-an-option"),
            ("include/linux/refcount.h", "struct pt_regs;", "struct mine;", "arm64-Handle"),
        ):
            text = (tree / name).read_text()
            (tree / name).write_text(text.replace(old, new))
            self.assertRegex(self.status(tree), rf":\n  {name} differs from \d+-{patch}\S+\nTo ")
            self.assert_refused(tree, f"{name} differs", target="unapply")
            (tree / name).write_text(text)

    def test_another_patchs_files_of_the_same_names_are_not_ours(self):
        tree = self.unpack()
        for name in ("include/trace/events/refcount.h", "lib/refcount_trace.c"):
            (tree / name).write_text("#define TRACE_SYSTEM refcount\n#include <linux/refcount.h>\n")
        first = contents(tree)
        self.assertIn("without the series", self.status(tree))
        self.assert_refused(tree, "conflicts with.*refcount.h: already exists")
        self.assert_applies(tree, "PART=core")
        self.assertIn("parts: fixes, tuning, arm64, lkdtm, lockref\n", self.status(tree))
        self.assert_unapplies(tree, first)

    def test_the_fixes_stay_until_they_are_asked_for(self):
        fixed = contents(self.unpack(source.commit_of(self.settings, "fixes")))
        for checkout, fix in enumerate(filter(is_fix, self.patches)):
            tree = self.unpack(checkout=checkout)
            first = contents(tree)
            git(tree, "am" if checkout else "apply", fix)
            self.assertRegex(self.status(tree), r"without the series\nparts: fixes \(1 of ")
            self.assert_refused(tree, "only fixes.*PART=fixes", target="unapply")
            self.assert_applies(tree)
            self.assert_patched(tree)
            self.assert_refused(tree, "first take out.*: tuning", "PART=fixes", target="unapply")
            said = self.assert_applies(tree, target="unapply")
            self.assertRegex(said, f"left these fixes in: .*{fix.name}.*PART=fixes")
            self.assertTrue(contents(tree) == fixed)
            self.assert_unapplies(tree, first, "PART=fixes")

    def test_each_part_that_status_names_goes_in_and_comes_out(self):
        whole, tree = self.unpack(source.patched(self.settings)), self.unpack()
        names, first = re.search("parts: (.*)", self.status(whole))[1].split(", "), contents(tree)
        for name in names:
            self.assert_applies(tree, f"PART={name}")
        self.assert_patched(tree)
        self.assert_refused(tree, "monitoring, downstream", "PART=arm64", target="unapply")
        while len(names) > 1:
            self.assert_applies(tree, f"PART={names.pop()}", target="unapply")
            self.assertIn(f"\nparts: {', '.join(names)}\n", self.status(tree))
        self.assert_unapplies(tree, first, f"PART={names[0]}")
        self.assert_refused(tree, "does not have PART=lkdtm", "PART=lkdtm", target="unapply")

    def test_a_patch_that_may_be_dropped_is_not_missed(self):
        tree = self.unpack()
        (tree / "drivers/base/power/runtime.c").write_text("a vendor's\n")
        first = contents(tree)
        for patch in (patch for patch in self.patches if "-Follow-the-usage" not in patch.name):
            host.run("patch", "-sp1", "--no-backup-if-mismatch", "-i", patch, cwd=tree)
        self.assertRegex(self.status(tree), r"ledger \(\d+ of \d+ patches\)")
        self.assert_unapplies(tree, first)

    def test_modes_stay(self):
        for checkout in (False, True):
            tree = self.unpack()
            (tree / "lib/refcount.c").chmod(0o755)
            if checkout:
                self.commit_all(tree)
            for target in ("apply", "unapply"):
                self.assert_applies(tree, target=target)
                self.assertTrue(os.access(tree / "lib/refcount.c", os.X_OK))

    def test_the_users_git_settings_change_nothing(self):
        for name, text in {
            "attributes": "* text=auto eol=crlf\n",
            "ignore": "lib\n*.rst\n",
            "config": "[apply]\nwhitespace = error\n[core]\nautocrlf = true\n[commit]\ngpgSign\n",
        }.items():
            host.write_if_changed(self.tmp / ".config/git" / name, text.encode())
        for checkout in (False, True):
            tree = self.unpack(checkout=checkout)
            self.assert_applies(tree)
            self.assert_patched(tree)


class SlowTrouble(UsersTree):
    def start(self, tree, *words):
        env = self.environment() | {"KERNEL": str(tree)}
        command = [sys.executable, *(words or ("-m", "harness", "apply"))]
        return subprocess.Popen(command, cwd=ROOT, env=env, stderr=-1, start_new_session=True)

    def assert_whole(self, tree, first):
        if contents(tree) != first:
            self.assert_patched(tree)
        if (tree / ".git").exists():
            self.assertEqual(git(tree, "status", "--porcelain"), "")

    def test_a_signal_leaves_all_or_nothing(self):
        for n, number in enumerate((signal.SIGINT, signal.SIGHUP, signal.SIGTERM) * 2):
            tree = self.unpack(checkout=n % 2)
            first = contents(tree)
            with self.start(tree) as run:
                time.sleep(0.15 * (n + 1))
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(run.pid, number)
                run.communicate()
            self.assert_whole(tree, first)

            tree = self.unpack(checkout=n % 2)
            self.start(tree, "-c", SABOTEUR, "apply", str(int(number)), CHECKING_OUT).communicate()
            self.assert_patched(tree)
            self.assert_whole(tree, first)

    def test_after_sigkill_the_next_run_names_the_files_and_goes_either_way(self):
        for killed, then in (("apply",) * 2, ("apply", "unapply"), ("unapply",) * 2):
            tree = self.unpack()
            first = contents(tree)
            if killed == "unapply":
                self.assert_applies(tree)
            self.start(tree, "-c", SABOTEUR, killed, "9", "never").communicate()
            self.assertRegex(
                self.status(tree), r"(?s)with part of.* lacks .*run it again.*\.partial"
            )
            if then == "apply":
                self.assert_applies(tree)
                self.assert_patched(tree)
            else:
                self.assert_unapplies(tree, first)

    def test_sigkill_leaves_a_checkout_as_it_was_or_for_git_to_mend(self):
        tree = self.unpack(checkout=True)
        first = contents(tree)
        self.start(tree, "-c", SABOTEUR, "apply", "9", "update-ref").communicate()
        self.assertTrue(contents(tree) == first)
        git(tree, "switch", "-qc", "other")
        self.assert_refused(tree, "does not have the series", target="unapply")

        self.start(tree, "-c", SABOTEUR, "apply", "9", CHECKING_OUT).communicate()
        self.assertIn("the files differ from HEAD", self.status(tree))
        for target in ("apply", "unapply"):
            self.assert_refused(tree, "a killed run's; 'git stash'", target=target)
        git(tree, "stash")
        self.assert_patched(tree)
        self.assertEqual(git(tree, "rev-list", "--count", "@{-1}"), "1")

    def test_a_file_that_is_saved_meanwhile_is_kept(self):
        for checkout in (False, True):
            tree = self.unpack(checkout=checkout)
            saved, first = tree / "lib/lockref.c", contents(tree)
            said = self.start(tree, "-c", EDITOR, "apply", str(saved)).communicate()[1]
            self.assertRegex(said.decode(), "(?s)error: .*lib/lockref.c")
            self.assertTrue(contents(tree) == first | {saved.relative_to(tree): b"mine"})

    def test_two_runs_take_turns(self):
        for checkout in (False, True):
            tree = self.unpack(checkout=checkout)
            runs = [self.start(tree), self.start(tree)]
            said = b"".join(run.communicate()[1] for run in runs)
            self.assertEqual(sorted(run.returncode for run in runs), [0, 1], said)
            self.assertIn(b"already applied", said)
            self.assert_patched(tree)
