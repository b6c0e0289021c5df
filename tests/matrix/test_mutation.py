# SPDX-License-Identifier: GPL-2.0
"""Break the fast path one token at a time. The suites must notice."""

import re
import unittest
from typing import NamedTuple

from harness.kernel import source
from harness.kernel.build import modules
from harness.kernel.guest import boot
from harness.settings import CPUS

from ..helpers.common import COMPILERS, DEMO, NO_HISTORY, SETTINGS, has_limited, maker, show
from ..helpers.kernels import COMMON, LL_SC, LSE
from ..helpers.suites import KUNIT

GLUE = "arch/arm64/include/asm/refcount.h"
CLONES = ("Flag-setting clones", "#define ATOMIC64_OP(")
REGIONS = {
    LSE: CLONES,
    LL_SC: CLONES,
    GLUE: ("/* Run @insns", "#endif /* the trap"),
    COMMON: ("bool __refcount_sub_and_test", "refcount_dec_if_one"),
}
# Code that only one spelling of the branch compiles: asm goto's, then the flag output's.
ONE_SPELLING = re.compile(
    r"(?s)ARM64_REFCOUNT_ASM_GOTO(?P<goto>.*?)(?:} |#)else(?P<flags>.*?)(?:\n\t}\t|#endif)"
)
# A pattern, and what each of its matches is replaced with in turn.
LOGIC = {
    r", le, ": (", lt, ", ", ls, "),
    r", gt, ": (", ge, ", ", hi, "),
    r", pl\\n": (r", ge\n", r", al\n"),
    r", eq\\n": (r", al\n",),
    r"#4, ": ("#0, ",),
    r"(?<=\], )#0, (?=#4)": ("#1, ",),
    r"#0, (?=pl)": ("#4, ",),
    r"\tadds\t": ("\tadd\t",),
    r"\tsubs\t": ("\tsub\t",),
    r"\tcbz\t": ("\tcbnz\t",),
    r"\(old\) <= ": ("(old) < ",),
    r'"\tb\." #cond': ('"\tb.vs"',),
    r'"=@cc" #cond': ('"=@ccvs"',),
    r" \|\| i < 0": ("",),
    r"\(i > 0\)": ("(i >= 0)",),
    r"if \(!new\)": ("if (0)",),
    r"if \(new\)": ("if (1)",),
    r"likely\(!new\)": ("likely(new <= 0)",),
}


class Mutant(NamedTuple):
    title: str
    file: str
    text: str


def mutants(rules, goto):
    for file, (first, last) in REGIONS.items():
        text = (DEMO.src / file).read_text()
        start = text.index(first)
        unused = [range(*m.span("flags" if goto else "goto")) for m in ONE_SPELLING.finditer(text)]
        for pattern, replacements in rules.items():
            for match in re.compile(pattern).finditer(text, start, text.index(last, start)):
                line = text.count("\n", 0, match.start()) + 1
                for new in () if any(match.start() in span for span in unused) else replacements:
                    title = f"{file.rpartition('/')[2]}:{line}: {match[0].strip()} -> {new.strip()}"
                    yield Mutant(title, file, text[: match.start()] + new + text[match.end() :])


def build_all(kernel, name, mutants, code):
    """Build a module for each mutant, with its header first in the path."""
    code = NO_HISTORY + re.sub(r'\.name = "(\w+)"', r'.name = "mutant_\1"', code)
    files, kbuild = {}, "ccflags-y := -w\n"
    for n, mutant in enumerate(mutants):
        files[f"m{n:03}.c"] = code.encode()
        files[f"m{n:03}/{mutant.file.partition('include/')[2]}"] = mutant.text.encode()
        kbuild += f"obj-m += m{n:03}.o\n$(obj)/m{n:03}.o: NOSTDINC_FLAGS += -I$(src)/m{n:03}\n"
    return modules(kernel, name, {**files, "Kbuild": kbuild.encode()})


def original():
    return Mutant("original", GLUE, (DEMO.src / GLUE).read_text())


def failing(kernel, name, suite, candidates):
    """Return those of the mutants on which a suite fails. The original has to pass it."""
    everyone = [original(), *candidates]
    built = build_all(kernel, name, everyone, (DEMO.src / f"lib/tests/{suite}_kunit.c").read_text())
    verdicts = {mutant: set() for mutant in everyone}
    for path in CPUS:
        other = LL_SC if path == "LSE" else LSE
        ours = {ko: m for ko, m in zip(built, everyone, strict=True) if m.file != other}
        script = "\n".join(f"step {ko.stem} insmod {ko.name}; rmmod {ko.stem}" for ko in ours)
        append = f"{KUNIT} kunit.filter_glob=mutant_*"
        log = boot(DEMO, path, name, script, *ours, append=append, timeout=900)
        for ko, mutant in ours.items():
            verdicts[mutant].add(re.search(r"(?m)^(ok|not ok) 1 mutant_", log.step(ko.stem))[1])
    assert verdicts.pop(original()) == {"ok"}, "the suite fails without a mutation"
    return {mutant for mutant, seen in verdicts.items() if "not ok" in seen}


class Mutation(unittest.TestCase):
    def kill(self, tools):
        kernel = maker(DEMO, tools=tools)
        goto = kernel.has("ARM64_REFCOUNT_ASM_GOTO")
        logic = list(mutants(LOGIC, goto))

        left = logic
        for suite in ("refcount", "refcount_race"):
            killed = failing(kernel, f"mutants-{suite}", suite, left)
            left = [mutant for mutant in left if mutant not in killed]
        print(f"{tools.cc}: {len(logic)} mutants ...", end=" ")
        self.assertEqual([mutant.title for mutant in left], [])

    def test_every_mutant_is_killed_in_both_spellings(self):
        for pattern, replacements in LOGIC.items():
            found = [m for goto in (False, True) for m in mutants({pattern: replacements}, goto)]
            self.assertTrue(found, f"{pattern} matches nothing")
        for tools in COMPILERS:
            with self.subTest(tools.cc):
                self.kill(tools)

    def test_the_suite_fails_without_each_generic_fix(self):
        mainline = source.mainline(SETTINGS)
        text = (DEMO.src / COMMON).read_text().replace("\n#endif /* _LINUX_REFCOUNT_H */", "")
        # Mainline's function, under another name that the suite's calls are pointed at.
        old = re.search(
            r"(?s)\nbool refcount_dec_not_one.*?\n}\n", show(mainline, "lib/refcount.c")
        )[0]
        unfixed = {"dec_not_one": f"#define refcount_dec_not_one unfixed\nstatic inline{old}"}
        if has_limited():
            unfixed["acquire"] = (
                "#define refcount_add_not_zero_acquire(i, r) "
                "__refcount_add_not_zero_limited_acquire(i, r, NULL, INT_MAX)\n"
            )
        headers = [Mutant(name, COMMON, f"{text}{code}#endif\n") for name, code in unfixed.items()]
        self.assertEqual(failing(maker(DEMO), "unfixed", "refcount", headers), set(headers))
