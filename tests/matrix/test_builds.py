# SPDX-License-Identifier: GPL-2.0
"""Each patch and each posting alone, and the documentation."""

import re
import unittest
from dataclasses import replace

from harness import host
from harness.kernel import source
from harness.kernel.build import Kernel
from harness.postings import POSTINGS, posting_of

from ..helpers.checks import check_resolved, objects
from ..helpers.common import DEMO, SETTINGS
from ..helpers.kernels import HOOKED, PAGE, at_commit

KERNEL = Kernel(SETTINGS, "each-patch", (*HOOKED, "debug"))
# Users of the headers, to go with the files that a patch touches itself.
ALWAYS = ["lib/refcount.o", "lib/lockref.o", "lib/klist.o", "kernel/pid.o"]


class EachPatch(unittest.TestCase):
    def warnings(self, commit, targets, configure=True):
        """Compile with W=1, and with all options that exist at that commit."""
        make = at_commit(KERNEL, commit, configure)
        # The handler comes a few patches before the option that selects it.
        output = make("W=1", "KCFLAGS=-DCONFIG_REFCOUNT_TRAP=1", *targets)
        return {re.sub(r":\d+", "", line) for line in re.findall(r"(?im)^.*\bwarning:.*", output)}

    def test_builds_alone_without_a_new_warning(self):
        def git(*args):
            return source.stored(SETTINGS, *args).splitlines()

        mainline = source.mainline(SETTINGS)
        series = f"{mainline}..{source.patched(SETTINGS)}"
        built = {*ALWAYS, *objects(git("diff", "--name-only", "--diff-filter=M", series))}
        for name in built:
            (KERNEL.out / name).unlink(missing_ok=True)
        known = self.warnings(mainline, built)
        waiting = []
        for commit in git("rev-list", "--reverse", series):
            changed = waiting + git("diff", "--name-only", f"{commit}~", commit)
            # Kbuild knows of the ledger's first files only once a later patch wires them in.
            wired = any(
                "refcount_ledger/" in line for line in git("show", f"{commit}:lib/Makefile")
            )
            waiting = [name for name in changed if "refcount_ledger" in name and not wired]
            changed = [name for name in changed if name not in waiting]
            kconfig = any("Kconfig" in name for name in changed)
            if not kconfig and not any(name.endswith((".c", ".h")) for name in changed):
                continue
            with self.subTest(git("log", "-1", "--format=%s", commit)[0]):
                built |= objects(changed)
                warnings = self.warnings(commit, {*ALWAYS, *objects(changed)}, kconfig)
                self.assertEqual(warnings - known, set())
                check_resolved(self, KERNEL, built)


class EachPosting(unittest.TestCase):
    # A symbol that the posting defines or mends.
    PROOF = {
        "fixes": "refcount_dec_not_one",
        "tuning": "refcount_saturate_from",
        "monitoring": "refcount_counts",
        "lkdtm": "lkdtm_REFCOUNT_EXTRA_PUT",
        "ledger": "__refcount_ledger_after",
        "lse-only": "__no_lse_support",
        "arm64": "refcount_brk_handler",
        "lockref": "lockref_retries",
    }

    def test_builds_with_only_what_it_needs(self):
        self.assertEqual(set(self.PROOF), set(POSTINGS))
        kernel = replace(KERNEL, fragments=(*KERNEL.fragments, "lse-only"))
        everything = source.patches(SETTINGS.patch_dir)
        for name, symbol in self.PROOF.items():
            with self.subTest(name):
                part = [p for p in everything if posting_of(p) in (name, *POSTINGS[name])]
                targets = {*ALWAYS, *objects(source.touched(part))}
                at_commit(kernel, source.apply(SETTINGS, part))("KCFLAGS=-Werror", *targets)
                self.assertIn(symbol, check_resolved(self, KERNEL, targets))


class Documentation(unittest.TestCase):
    def test_sphinx_and_kernel_doc_have_no_warning(self):
        host.need("sphinx-build")
        tree, touched = DEMO.src, source.touched(source.patches(SETTINGS.patch_dir))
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
