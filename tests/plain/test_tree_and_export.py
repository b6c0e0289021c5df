# SPDX-License-Identifier: GPL-2.0
"""Bad input, stale caches and unexported work, on a kernel of three files."""

import os
import shutil
from dataclasses import replace
from unittest import mock

from harness import host
from harness.host import Error
from harness.kernel import source
from harness.kernel.source import git
from harness.series import backports, export, worktree

from ..helpers.trees import Sandboxed

PATCH = """From: A U Thor <author@example.com>
Date: Sat, 1 Jan 2000 00:00:00 +0000
Subject: [PATCH] Change

---
--- a/Kbuild
+++ b/Kbuild
@@ -1 +1 @@
-mainline
+{}
"""


def contents(folder):
    return {p: (p.read_bytes(), p.stat().st_mtime_ns) for p in folder.rglob("*") if p.is_file()}


class Tiny(Sandboxed):
    def setUp(self):
        super().setUp()
        self.kernel, self.patches, self.tree = (self.tmp / n for n in ("k", "p/7.3", "tree"))
        host.write_if_changed(self.kernel / "arch/arm64/Kconfig", b"\n")
        (self.kernel / "Makefile").write_text("VERSION = 7\nPATCHLEVEL = 3\nSUBLEVEL = 1\n")
        (self.kernel / "Kbuild").write_text("mainline\n")
        host.write_if_changed(self.patches / "series", b"# posting: tuning\n0001-Change.patch\n")
        (self.patches / "cover-letter.txt").write_text("Subject: [PATCH 0/1] Cover\n\nProse.\n")
        self.write_patch("patched")
        self.change(kernel=self.kernel, patches=self.patches.parent, tree=self.tree)

    def write_patch(self, text, newline="\n"):
        (self.patches / "0001-Change.patch").write_text(PATCH.format(text), newline=newline)

    def forget(self):
        """Act as a new run of the harness."""
        for function in (source.mainline, source.commit_of, source.tree):
            function.cache_clear()

    def built_from(self):
        self.forget()
        return (source.tree(self.settings, "patched") / "Kbuild").read_text()

    def assert_refused(self, cause):
        with self.assertRaisesRegex(Error, cause):
            self.built_from()


class Sources(Tiny):
    def test_a_users_tree_is_patched_in_a_copy(self):
        git(self.kernel, "init", "-q")
        before = contents(self.kernel)
        self.assertEqual(self.built_from(), "patched\n")
        self.assertEqual(contents(self.kernel), before)

    def test_changes_reach_the_build_and_nothing_else_is_touched(self):
        self.built_from()
        makefile = (source.tree(self.settings, "patched") / "Makefile").stat().st_mtime_ns
        self.write_patch("changed")
        (self.kernel / "arch/arm64/Kconfig").write_text("edited")
        self.assertEqual(self.built_from(), "changed\n")
        self.assertEqual(
            (source.tree(self.settings, "patched") / "arch/arm64/Kconfig").read_text(), "edited"
        )
        self.assertEqual(
            (source.tree(self.settings, "patched") / "Makefile").stat().st_mtime_ns, makefile
        )

    def test_tarballs(self):
        tarball = self.tmp / "linux.tar.gz"
        host.run("tar", "-czf", tarball, "k", cwd=self.tmp)
        whole = tarball.read_bytes()
        self.change(kernel=tarball)
        tarball.write_bytes(whole[:-40])
        self.assert_refused("not a whole tarball")
        tarball.write_bytes(whole)
        self.assertEqual(self.built_from(), "patched\n")

    def test_bad_kernels(self):
        (self.kernel / "Kbuild").write_text("patched\n")
        self.assert_refused("does not apply to this Linux 7.3.1")
        (self.kernel / "Makefile").write_text("VERSION = 7\nPATCHLEVEL = 30\nSUBLEVEL = 0\n")
        self.assert_refused("is Linux 7.30.0; the series is for 7.3.y")
        (self.kernel / "Kbuild").unlink()
        self.assert_refused("not a Linux source tree")

    def test_bad_patches(self):
        self.write_patch("patched", newline="\r\n")
        self.assert_refused("CRLF")
        (self.patches / "0002-Unlisted.patch").touch()
        self.assert_refused("does not list exactly")


class Worktree(Tiny):
    def setUp(self):
        super().setUp()
        worktree.create(self.settings)

    def commit(self):
        (self.tree / "Kbuild").write_text("work\n")
        git(self.tree, "commit", "-qam", "Work")

    def assert_refuses(self, action, cause):
        before = contents(self.patches), (self.tree / "Kbuild").read_text()
        with self.assertRaisesRegex(Error, cause):
            action(self.settings)
        self.assertEqual((contents(self.patches), (self.tree / "Kbuild").read_text()), before)

    def test_export_adds_and_drops_patches(self):
        self.commit()
        export.export(self.settings)
        self.assertEqual(self.built_from(), "work\n")
        self.assertIn("0/2] Cover\n\nProse.", (self.patches / "cover-letter.txt").read_text())
        git(self.tree, "reset", "-q", "--hard", "HEAD~")
        export.export(self.settings)
        self.assertEqual(self.built_from(), "patched\n")

    def test_a_tree_is_not_exported_to_another_base(self):
        self.patches = shutil.copytree(self.patches, self.patches.with_name("6.12"))
        self.change(base="6.12")
        self.assert_refuses(export.export, "is on Linux 7.3.1, not 6.12.y; give BASE=7.3")

    def test_tree_follows_the_patches(self):
        self.write_patch("pulled")
        worktree.create(self.settings)
        self.assertEqual((self.tree / "Kbuild").read_text(), "pulled\n")

    def test_uncommitted_work_stops_both(self):
        (self.tree / "new.c").touch()
        self.write_patch("pulled")
        self.assert_refuses(worktree.create, "uncommitted")
        self.assert_refuses(export.export, "uncommitted")

    def test_changes_on_both_sides_stop_both(self):
        self.commit()
        self.write_patch("pulled")
        self.assert_refuses(worktree.create, "not exported")
        self.assert_refuses(export.export, "has changed since")

    def test_tree_changes_no_branch_of_the_users_and_loses_no_commit(self):
        original = contents(self.patches)
        git(self.tree, "switch", "-qc", "mine")
        self.commit()
        export.export(self.settings)
        mine = git(self.tree, "rev-parse", "HEAD")
        for path in set(contents(self.patches)) - set(original):
            path.unlink()
        for path, (data, _) in original.items():
            path.write_bytes(data)
        self.assert_refuses(worktree.create, "not on the branch 'series'")
        git(self.tree, "branch", "-M", "series")
        worktree.create(self.settings)
        self.assertEqual((self.tree / "Kbuild").read_text(), "patched\n")
        self.assertEqual(git(self.tree, "tag", "--points-at", mine), f"before-{mine[:12]}")

    def test_export_keeps_comments_sections_and_the_end_of_a_letter(self):
        series, letter = self.patches / "series", self.patches / "cover-letter-tuning.txt"
        letter.write_text("Subject: [PATCH 0/9] Cover\n")
        self.commit()
        export.export(self.settings)
        series.write_text(series.read_text().replace("0002", "# posting: other\n# Mine\n0002"))
        letter.write_text(letter.read_text() + "\nP.S. Mine\n")
        (self.tree / "Kbuild").write_text("more\n")
        git(self.tree, "commit", "-qam", "refcount: More")
        export.export(self.settings)
        self.assertRegex(series.read_text(), "# posting: other\n# Mine\n0002-Work.patch\n0003-ref")
        self.assertRegex(letter.read_text(), r"(?s)0/1\].*\(1\):\n  Change\n\n.*\nP.S. Mine\n$")
        letter.write_text(letter.read_text().replace("  Change\n", "  Change\n  (my note)\n"))
        self.assert_refuses(export.export, "my note.*move it above or below")

    def test_export_refuses_a_bisect_and_a_detached_head(self):
        self.commit()
        git(self.tree, "switch", "-q", "--detach", "HEAD~")
        self.assert_refuses(export.export, "on no branch")
        git(self.tree, "bisect", "start")
        self.assert_refuses(export.export, "bisect")

    def test_export_refuses_what_would_not_come_back(self):
        self.commit()
        diff = "diff --git a/x b/x\n--- a/x\n+++ b/x\n@@ -1 +1 @@\n-a\n+b"
        for message, cause in {
            "Work\n\nOne\n---\nTwo": "would not come back",
            f"Work\n\n{diff}": "would not come back",
            "[WIP] Work": "would not come back",
            "Change": "two commits would be Change.patch",
        }.items():
            git(self.tree, "commit", "-q", "--amend", "-m", message)
            self.assert_refuses(export.export, cause)

    def test_global_ignore_and_attributes_files_change_nothing(self):
        host.write_if_changed(self.tmp / "git/ignore", b"core\n")
        host.write_if_changed(self.tmp / "git/attributes", b"* text=auto eol=crlf -diff\n")
        host.write_if_changed(self.kernel / "net/core/sock.c", b"sock\n")
        self.forget()
        with mock.patch.dict(os.environ, XDG_CONFIG_HOME=str(self.tmp)):
            worktree.create(self.settings)
            self.assertEqual((self.tree / "net/core/sock.c").read_bytes(), b"sock\n")
            self.commit()
            export.export(self.settings)
        self.assertIn(b"\n+work\n", (self.patches / "0002-Work.patch").read_bytes())

    def test_a_foreign_folder_is_left_alone(self):
        shutil.rmtree(self.tree / ".git")
        self.assert_refuses(worktree.create, "not made by 'make tree'")


class Links(Tiny):
    """An older base links to the patches that it shares with a newer one."""

    def setUp(self):
        super().setUp()
        worktree.create(self.settings)
        export.export(self.settings)
        self.older = shutil.copytree(self.patches, self.patches.with_name("6.12"))
        self.link, self.old_tree = self.older / "0001-Change.patch", self.tmp / "old"
        self.shared = self.link.read_bytes()
        (self.kernel / "Makefile").write_text("VERSION = 6\nPATCHLEVEL = 12\nSUBLEVEL = 1\n")
        self.forget()
        self.old = replace(self.settings, base="6.12", tree=self.old_tree)
        worktree.create(self.old)
        export.export(self.old)
        self.assertEqual(str(self.link.readlink()), "../7.3/0001-Change.patch")

    def export_newer(self, *files):
        """Replace the newer base's commits with a new one, followed by those of the files."""
        git(self.tree, "reset", "-q", "--hard", "base")
        (self.tree / "arch/arm64/Kconfig").write_text("first\n")
        git(self.tree, "commit", "-qam", "First")
        for file in files:
            git(self.tree, "am", "-q", file)
        export.export(self.settings)

    def test_an_edit_does_not_go_through_the_link(self):
        (self.old_tree / "Kbuild").write_text("backported\n")
        git(self.old_tree, "commit", "-qa", "--amend", "--no-edit")
        export.export(self.old)
        self.assertIn("+backported", self.link.read_text())
        self.assertEqual((self.patches / self.link.name).read_bytes(), self.shared)

    def test_a_fix_that_misses_a_copy_changes_the_record(self):
        self.test_an_edit_does_not_go_through_the_link()
        before = backports.differences(self.older)
        self.assertIn("< +patched\n> +backported", before)
        (self.tree / "arch/arm64/Kconfig").write_text("fixed\n")
        git(self.tree, "commit", "-qa", "--amend", "--no-edit")
        export.export(self.settings)
        self.assertIn("< +fixed", backports.differences(self.older))

    def test_a_link_follows_a_renumbered_patch(self):
        self.export_newer(self.link)
        self.assertEqual(str(self.link.readlink()), "../7.3/0002-Change.patch")

    def test_a_dropped_patch_stays_in_the_older_base(self):
        self.export_newer()
        self.assertEqual((self.link.is_symlink(), self.link.read_bytes()), (False, self.shared))
