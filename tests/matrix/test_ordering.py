# SPDX-License-Identifier: GPL-2.0
"""Each promise of Documentation/core-api/refcount-vs-atomic.rst, for what the compilers emit."""

import re
import unittest
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from typing import NamedTuple

from harness import compiler
from harness.kernel import source
from harness.kernel.build import external, module_sources
from harness.settings import CPUS

from ..helpers import litmus
from ..helpers.common import COMPILERS, DEMO, SETTINGS, has_limited, maker, show
from ..helpers.kernels import COMMON, LL_SC, LSE

GENERIC, LIBRARY = "include/asm-generic/refcount.h", "lib/refcount.c"


class Test(NamedTuple):
    promise: str
    start: int  # the count
    threads: tuple  # a function of guest/modules/litmus/threads.c and its operand
    forbidden: dict
    # Unless this outcome occurs, the threads do not meet and the test shows nothing.
    witness: dict


def tests():
    # An operation, the count that it starts from and the one that it leaves.
    puts = [(op, 2, 1) for op in ("dec", "dec_not_one", "set_release")] + [("dec_if_one", 1, 0)]
    last = ("dec_and_test", "sub_and_test")
    locking = ("dec_and_lock", "dec_and_irqsave", "dec_and_mutex")
    puts += [(op, start, start - 1) for op in (*last, *locking) for start in (1, 2)]
    for op, start, end in puts:
        load, store = ("observe_then_load", end), ("observe_then_store", end)
        yield Test("release", start, ((f"store_then_{op}", 1), load), {1: 0}, {1: 1})
        yield Test("release", start, ((f"load_then_{op}", 1), store), {0: 1}, {0: 0, "x": 1})
        # A release passes on the stores of other CPUs too.
        three = (("store_then_nothing", 0), (f"load_then_{op}", 1), load)
        yield Test("release", start, three, {1: 1, 2: 0}, {1: 1, 2: 1})

    # These succeed only once the other thread has changed the first count to the second.
    # They leave the third.
    acquiring = ("inc_acquire", "add_acquire", *["limited"] * has_limited())
    acquires = [(op, 2, 1, 0) for op in last] + [(op, 0, 1, 2) for op in acquiring]
    for op, start, then, _ in acquires:
        threads = (("store_then_publish", then), (f"{op}_then_load", 1))
        yield Test("acquire", start, threads, {1: 0}, {1: 1})
    depending = [(op, 0, 1, 2) for op in ("inc_not_zero", "add_not_zero")]
    depending += [(op, 2, 1, 0) for op in ("dec_if_one", *locking)] + [("dec_not_one", 1, 3, 2)]
    for op, start, then, end in acquires + depending:
        threads = (("load_then_publish", then), (f"{op}_then_store", 1))
        yield Test("later stores", start, threads, {0: 1, "count": end}, {"x": 1, "count": end})

    for op in last:
        threads = ((f"store_then_{op}", 1), (f"{op}_then_load", 1))
        yield Test("acquire", 2, threads, {1: 0}, {1: 1})
    for op in (*last, "dec_and_lock"):
        threads = ((f"{op}_alone", 1),) * 2
        yield Test("free once", 2, threads, {0: 1, 1: 1}, {0: 0, 1: 1})
        yield Test("no lost put", 2, threads, {0: 0, 1: 0}, {0: 1, 1: 0})
    for op in ("inc_not_zero", "add_not_zero", *acquiring):
        threads = ((f"{op}_alone", 1), ("dec_and_test_alone", 1))
        yield Test("free once", 1, threads, {0: 1, 1: 1}, {0: 0, 1: 1})
    for op in ("inc", "add"):
        yield Test("no lost get", 1, ((f"{op}_alone", 1),) * 2, {"count": 2}, {"count": 3})


GET, PUT = r"added = arch_refcount_add_not_zero.*", r"last = arch_refcount_sub_and_test.*"
# A file, a pattern of which each match is replaced in turn, and the promise that this breaks.
MUTANTS = (
    (LSE, r"\tldaddl\t%w\[neg", "\tldadd\t%w[neg", "release"),
    (LL_SC, r"\tstlxr\t%w\[tmp", "\tstxr\t%w[tmp", "release"),
    (GENERIC, "fetch_sub_release", "fetch_sub_relaxed", "release"),
    (LIBRARY, "try_cmpxchg_release", "try_cmpxchg_relaxed", "release"),
    (COMMON, r"\tatomic_set_release", "\tatomic_set", "release"),
    (COMMON, r"\tsmp_acquire__after_ctrl_dep", "\tbarrier", "acquire"),
    (COMMON, "try_cmpxchg_acquire", "try_cmpxchg_relaxed", "acquire"),
    (COMMON, GET, "old = atomic_fetch_add_relaxed(i, &r->refs); added = true;", "later stores"),
    (COMMON, PUT, "atomic_sub(i, &r->refs); old = i; last = !refcount_read(r);", "free once"),
    (
        COMMON,
        PUT,
        "old = refcount_read(r); refcount_set(r, old - i); last = old == i;",
        "no lost put",
    ),
    (
        COMMON,
        r"\tarch_refcount_add\(.*",
        "refcount_set(r, (old = refcount_read(r)) + i);",
        "no lost get",
    ),
)


def compilers():
    """GCC 15 has both asm goto with outputs and flag outputs, which is a third spelling."""
    return dict.fromkeys((*COMPILERS, compiler.gcc("15", SETTINGS.cache)))


def sources(commit):
    return {file: show(commit, file) for file in (COMMON, LIBRARY)}


def compile_all(tools, name, variants):
    """Compile the threads once for each set of files that hide the kernel's own.

    A set that has the generic primitives is compiled with those.
    """
    files = module_sources("litmus")
    kbuild = "ccflags-y := -w -DNOTRACE -I$(srctree)/lib\ninclude $(src)/forms.mk\n"
    for n, variant in enumerate(variants):
        plain = "#undef CONFIG_ARCH_HAS_REFCOUNT\n" * (GENERIC in variant)
        files[f"v{n}.c"] = plain.encode() + files["threads.c"]
        for file, text in variant.items():
            files[f"v{n}/{file.partition('include/')[2] or 'library.c'}"] = text.encode()
        kbuild += f"obj-y += v{n}.o\n$(obj)/v{n}.o: NOSTDINC_FLAGS += -I$(src)/v{n}\n"
    objects = [f"v{n}.o" for n in range(len(variants))]
    folder = external(maker(DEMO, tools=tools), name, files | {"Kbuild": kbuild.encode()}, *objects)
    return [folder / name for name in objects]


def occurs(outcome, test, threads):
    states = litmus.outcomes(test.start, *((threads[name], i) for name, i in test.threads))
    return any(outcome.items() <= state.items() for state in states)


class Ordering(unittest.TestCase):
    def test_every_promise_holds(self):
        series, every = sources(source.patched(SETTINGS)), list(tests())
        variants = {
            "mainline": sources(source.mainline(SETTINGS)),
            "core": sources(source.commit_of(SETTINGS, "core")),
            "series": series,
            "plain C": series | {GENERIC: show(source.patched(SETTINGS), GENERIC)},
        }
        litmus.herd()
        for tools in compilers():
            built = compile_all(tools, "litmus", variants.values())
            for (name, file), path in product(zip(variants, built, strict=True), CPUS):
                threads = litmus.threads(file, path == "LSE")
                with self.subTest(f"{name}, {tools.cc}, {path}"), ThreadPoolExecutor(2) as pool:
                    self.check_implementation(threads, name, path)
                    found = pool.map(lambda t, own=threads: occurs(t.forbidden, t, own), every)
                    self.assertEqual([t for t, bad in zip(every, found, strict=True) if bad], [])
                    self.assertEqual([t for t in every if not occurs(t.witness, t, threads)], [])
        print(f"{len(every)} tests, in {len(variants) * len(compilers()) * 2} builds ...", end=" ")

    def check_implementation(self, threads, name, path):
        text = " ".join(
            line for test in tests() for own, _ in test.threads for line in threads[own]
        )
        self.assertEqual(("LDADD" in text, "LDXR" in text), (path == "LSE", path != "LSE"))
        clone = re.search(r"ADDS .* CSEL .*, PL", " ".join(threads["inc_alone"]))
        self.assertEqual(bool(clone), name in ("core", "series"))

    def test_each_mutant_shows_its_forbidden_outcome(self):
        commit, mutants = source.patched(SETTINGS), []
        for file, pattern, new, promise in MUTANTS:
            text = show(commit, file)
            self.assertRegex(text, pattern)
            for match in re.finditer(pattern, text):
                line = text.count("\n", 0, match.start()) + 1
                changed = {file: text[: match.start()] + new + text[match.end() :]}
                mutants.append((f"{file}:{line}", sources(commit) | changed, promise))
        for tools in compilers():
            built = compile_all(tools, "litmus-mutants", [files for _, files, _ in mutants])
            for (title, files, promise), file in zip(mutants, built, strict=True):
                for path in (p for p in CPUS if (LL_SC if p == "LSE" else LSE) not in files):
                    threads = litmus.threads(file, path == "LSE")
                    own = (test for test in tests() if test.promise == promise)
                    with self.subTest(f"{title}, {tools.cc}, {path}"):
                        self.assertTrue(any(occurs(t.forbidden, t, threads) for t in own), promise)
        print(f"{len(mutants)} mutants, with each compiler ...", end=" ")
