# SPDX-License-Identifier: GPL-2.0
"""Break the fast path one token at a time. The suites or the disassembly must notice."""

import re
import sys
import unittest
from typing import NamedTuple

from harness import source
from harness.build import build, module_sources, modules
from harness.guest import CPUS
from harness.kernels import DEMO

from ..support import boot, has_acquire
from ..test_disassembly import ordering_problems

LSE = "arch/arm64/include/asm/atomic_lse.h"
LL_SC = "arch/arm64/include/asm/atomic_ll_sc.h"
GLUE = "arch/arm64/include/asm/refcount.h"
COMMON = "include/linux/refcount.h"
CLONES = ("#ifdef __GCC_ASM_FLAG_OUTPUTS__", "#endif /* __GCC_ASM_FLAG_OUTPUTS__")
REGIONS = {
    LSE: CLONES,
    LL_SC: CLONES,
    GLUE: ("static __always_inline", "#undef"),
    COMMON: ("#ifdef arch_refcount_trap", "#else"),
}
CLANG_ONLY = re.compile(r"(?s)IS_ENABLED\(CONFIG_CC_IS_CLANG\)(.*?\n\t} else)")
# A pattern, and what each of its matches is replaced with in turn.
LOGIC = {
    r"=@ccgt": ("=@ccge", "=@cchi"),
    r", pl\\n": (r", ge\n", r", al\n"),
    r", eq\\n": (r", al\n",),
    r"#4, ": ("#0, ",),
    r"(?<=\], )#0, (?=#4)": ("#1, ",),
    r"#0, (?=pl)": ("#4, ",),
    r"\tadds\t": ("\tadd\t",),
    r"\tsubs\t": ("\tsub\t",),
    r"\tcmn\t": ("\tcmp\t",),
    r"\tcbz\t": ("\tcbnz\t",),
    r"old > 1;": ("old > 0;",),
    r" \|\| i < 0": ("",),
    r"\(i > 0\)(?! \?)": ("(i >= 0)",),
    r"old > 0\)": ("old >= 0)",),
    r"old > i": ("old != i",),
    r"new >= 0": ("new != 0",),
    r"if \(!new\)": ("if (new <= 0)",),
    r"likely\(!new\)": ("likely(new <= 0)",),
}
ORDERING = {
    r"\tldaddl\t": ("\tldadd\t",),
    r"\tstlxr\t": ("\tstxr\t",),
    r"sub_release": ("sub_relaxed",),
    r"smp_acquire__after_ctrl_dep\(\)": ("barrier()",),
}


class Mutant(NamedTuple):
    title: str
    file: str
    text: str


def as_with_clang(text):
    """Have GCC compile the branch that is meant for Clang."""
    return CLANG_ONLY.sub(r"true\1", text)


def mutants(rules):
    for file, (first, last) in REGIONS.items():
        text = (source.tree() / file).read_text()
        start = text.index(first)
        clang_only = [range(*match.span()) for match in CLANG_ONLY.finditer(text)]
        for pattern, replacements in rules.items():
            for match in re.compile(pattern).finditer(text, start, text.index(last, start)):
                line = text.count("\n", 0, match.start()) + 1
                for_clang = any(match.start() in span for span in clang_only)
                for new in replacements:
                    title = f"{file.rpartition('/')[2]}:{line}: {match[0].strip()} -> {new.strip()}"
                    changed = text[: match.start()] + new + text[match.end() :]
                    yield Mutant(title, file, as_with_clang(changed) if for_clang else changed)


def build_all(name, jobs):
    """Build a module for each (mutant, source), with the mutant's header first in the path."""
    files, kbuild = {}, ""
    for n, (mutant, code) in enumerate(jobs):
        files[f"m{n:03}.c"] = re.sub(r'\.name = "(\w+)"', r'.name = "mutant_\1"', code).encode()
        files[f"m{n:03}/{mutant.file.partition('include/')[2]}"] = mutant.text.encode()
        kbuild += f"obj-m += m{n:03}.o\n$(obj)/m{n:03}.o: NOSTDINC_FLAGS += -I$(src)/m{n:03}\n"
    return modules(build(DEMO), name, {**files, "Kbuild": kbuild.encode()})


def suite(name):
    return (source.tree() / f"lib/tests/{name}_kunit.c").read_text()


def failing(name, code, candidates):
    """Return those of the mutants on which a suite fails. The original has to pass it."""
    text = (source.tree() / GLUE).read_text()
    originals = [Mutant("original", GLUE, t) for t in (text, as_with_clang(text))]
    everyone = [*originals, *candidates]
    built = build_all(name, [(mutant, code) for mutant in everyone])
    verdicts = {mutant: set() for mutant in everyone}
    for path in CPUS:
        other = LL_SC if path == "LSE" else LSE
        ours = {ko: m for ko, m in zip(built, everyone, strict=True) if m.file != other}
        script = "\n".join(f"step {ko.stem} insmod {ko.name}; rmmod {ko.stem}" for ko in ours)
        log = boot(DEMO, path, name, script, *ours, append="kunit.filter_glob=mutant_*")
        for ko, mutant in ours.items():
            verdicts[mutant].add(re.search(r"(?m)^(ok|not ok) 1 mutant_", log.step(ko.stem))[1])
    for original in originals:
        assert verdicts.pop(original) == {"ok"}, "the suite fails without a mutation"
    return {mutant for mutant, seen in verdicts.items() if seen == {"not ok"}}


class Mutation(unittest.TestCase):
    def test_every_mutant_is_killed(self):
        logic, ordering = list(mutants(LOGIC)), list(mutants(ORDERING))
        for pattern, replacements in (LOGIC | ORDERING).items():
            self.assertTrue(list(mutants({pattern: replacements})), f"{pattern} matches nothing")

        killed = dict.fromkeys(failing("mutants", suite("refcount"), logic), "the model")
        rest = [mutant for mutant in logic if mutant not in killed]
        killed |= dict.fromkeys(failing("racers", suite("refcount_race"), rest), "a race")
        code = (
            "#define HAVE_ACQUIRE\n" * has_acquire() + module_sources("probe")["probe.c"].decode()
        )
        for mutant, module in zip(
            ordering, build_all("orders", [(m, code) for m in ordering]), strict=True
        ):
            if ordering_problems(module):
                killed[mutant] = "the disassembly"

        for mutant in logic + ordering:
            print(f"      {mutant.title:58} {killed.get(mutant, 'SURVIVED')}", file=sys.stderr)
        print(f"      {len(killed)} of {len(logic + ordering)} mutants killed", file=sys.stderr)
        self.assertEqual([m.title for m in logic + ordering if m not in killed], [])

    def test_the_suite_fails_without_each_generic_fix(self):
        def without(part, file):
            commit = source.apply([p for p in source.patches() if part not in p.name])
            return source.git(source.store(), "show", f"{commit}:{file}") + "\n"

        if has_acquire():
            header = Mutant("acquire", COMMON, without("Saturate-in-the-_not_zero", COMMON))
            self.assertEqual(failing("unfixed-acquire", suite("refcount"), [header]), {header})

        # The old function, as a header that the suite's calls are pointed at.
        old = without("Saturate-on-underflow", "lib/refcount.c")
        function = re.search(r"(?s)\nbool refcount_dec_not_one.*?\n}\n", old)[0]
        text = (source.tree() / COMMON).read_text().replace("\n#endif /* _LINUX_REFCOUNT_H */", "")
        text += f"#define refcount_dec_not_one unfixed\nstatic inline{function}#endif\n"
        header = Mutant("dec_not_one", COMMON, text)
        self.assertEqual(failing("unfixed-not-one", suite("refcount"), [header]), {header})
