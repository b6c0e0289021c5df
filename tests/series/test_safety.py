# SPDX-License-Identifier: GPL-2.0
"""A user's tree through its whole life, and through signals, races and odd git settings."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time

from harness import host
from harness.host import ROOT
from harness.kernel import source
from harness.kernel.source import git
from harness.series.postings import POSTINGS
from harness.series.survey import release_of

from ..support import on_every_base
from .support import UsersTree, contents

# Runs the harness, and sends it a signal just before it renames the nth file into place.
SABOTEUR = """
import os, pathlib, runpy, sys
number, nth = int(sys.argv.pop()), iter(range(int(sys.argv.pop()), -1, -1))
rename = pathlib.Path.replace
def replace(old, new):
    if "journal" in str(old) and next(nth, None) == 0:
        os.killpg(0, number)
    return rename(old, new)
pathlib.Path.replace = replace
runpy.run_module("harness", run_name="__main__")
"""


class Life(UsersTree):
    def older_release(self):
        """Make a series that differs from today's in one line and in its number."""
        folder = shutil.copytree(ROOT / "patches", self.tmp / "older/patches", dirs_exist_ok=True)
        today = f'RELEASE\t"{release_of(self.patches)}"'.encode()
        for patch in folder.glob("*/*.patch"):
            text = patch.read_bytes().replace(today, b'RELEASE\t"0"')
            patch.write_bytes(text.replace(b"unsigned int first, more;", b"int first, more;"))
        return folder

    def test_apply_status_upgrade_and_unapply(self):
        older, release = f"PATCHES={self.older_release()}", release_of(self.patches)
        for checkout in (False, True):
            tree = self.unpack(checkout=checkout)
            first = contents(tree)
            self.assertIn("without the series", self.status(tree))
            self.assert_applies(tree, older)

            self.assertRegex(
                self.status(tree), "has release 0 of the series.*make unapply.*PATCHES"
            )
            self.assert_refused(tree, "has release 0.*make unapply")
            self.assert_refused(tree, "has release 0", target="unapply")
            self.assert_applies(tree, older, target="unapply")
            self.assertTrue(contents(tree) == first)

            self.assert_applies(tree)
            self.assert_patched(tree)
            parts = ", ".join((*POSTINGS, "downstream"))
            self.assertRegex(self.status(tree), f"all of release {release}\nparts: {parts}\n")
            self.assert_applies(tree, target="unapply")
            self.assertTrue(contents(tree) == first)
            self.assert_refused(tree, "does not have the series", target="unapply")
            if checkout:
                self.assertEqual(git(tree, "status", "--porcelain"), "")

    @on_every_base
    def test_two_parts_come_out_again(self, settings):
        self.settings = settings
        tree = self.unpack()
        first = contents(tree)
        for part in ("lockref", "lse-only"):
            self.assert_applies(tree, f"PART={part}")
        self.assertRegex(self.status(tree), r"part of release \d+\nparts: lse-only, lockref")
        self.assert_applies(tree, target="unapply")
        self.assertTrue(contents(tree) == first)

    def test_an_edit_is_kept_or_stops_it(self):
        tree = self.unpack()
        self.assert_applies(tree)
        with (tree / "MAINTAINERS").open("a") as file:
            file.write("mine\n")
        report = tree / "lib/refcount_report.c"
        original = report.read_bytes()
        report.write_bytes(original + b"mine\n")
        self.assert_refused(tree, "an edited copy", target="unapply")
        report.write_bytes(original)
        self.assert_applies(tree, target="unapply")
        self.assertTrue((tree / "MAINTAINERS").read_bytes().endswith(b"mine\n"))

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


class Trouble(UsersTree):
    def start(self, tree, *words):
        env = self.environment() | {"KERNEL": str(tree)}
        command = [sys.executable, *(words or ("-m", "harness", "apply"))]
        return subprocess.Popen(command, cwd=ROOT, env=env, stderr=-1, start_new_session=True)

    def assert_whole(self, tree, first):
        self.assertFalse((tree / source.JOURNAL).exists())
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
            self.start(tree, "-c", SABOTEUR, "apply", "9", str(int(number))).communicate()
            self.assert_patched(tree)
            self.assert_whole(tree, first)

    def test_the_next_run_finishes_what_sigkill_stopped(self):
        for checkout in (False, True):
            tree = self.unpack(checkout=checkout)
            self.start(tree, "-c", SABOTEUR, "apply", "9", "9").communicate()
            self.assert_refused(tree, "half changed; run that command again", target="status")
            late = tree / "lib/lockref.c"
            original = late.read_bytes()
            late.write_bytes(b"mine\n")
            self.assert_refused(tree, "lib/lockref.c has been edited since")
            late.write_bytes(original)
            self.assertIn("its change is now complete", self.assert_applies(tree))
            self.assert_patched(tree)
            self.assert_whole(tree, None)

    def test_two_runs_take_turns(self):
        for checkout in (False, True):
            tree = self.unpack(checkout=checkout)
            runs = [self.start(tree), self.start(tree)]
            said = b"".join(run.communicate()[1] for run in runs)
            self.assertEqual(sorted(run.returncode for run in runs), [0, 1], said)
            self.assertIn(b"already applied", said)
            self.assert_patched(tree)
