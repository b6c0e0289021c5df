# SPDX-License-Identifier: GPL-2.0
"""What make bench insists on. Pairs are instructions as (LSE, LL/SC)."""

import re
from collections.abc import Iterator
from typing import Any

Results = dict[str, Any]
Pair = tuple[float, float]
PATHS = ("LSE", "LL/SC")
# On 7.3, by compiler and column. get_put is a loop, and the others are functions.
MOST: dict[tuple[str, str], dict[str, Pair]] = {
    ("GCC 12.2", "series"): {
        **{"inc": (7, 9), "add": (7, 10), "dec": (6, 8), "dec_and_test": (6, 8)},
        **{"sub_and_test": (8, 10), "inc_not_zero": (11, 11), "get_put": (9, 15)},
        **{"lockref_get": (11, 16), "lockref_get_not_zero": (16, 21)},
        **{"lockref_get_not_dead": (15, 20), "lockref_put_return": (14, 19)},
        **{"lockref_put_or_lock": (22, 27)},
    },
    ("GCC 12.2", "plain C"): {"inc": (8, 11), "dec": (7, 11), "dec_and_test": (7, 11)},
    ("GCC 15", "series"): {
        **{"inc": (6, 10), "dec": (5, 9), "dec_and_test": (5, 9)},
        **{"sub_and_test": (7, 11), "inc_not_zero": (11, 11), "get_put": (7, 17)},
    },
    ("Clang 22", "series"): {"get_put": (7, 17)},
}
OVER_ATOMIC_T: dict[str, dict[str, Pair]] = {"Clang 22": {"inc": (2, 4), "dec_and_test": (-1, 0)}}
TIMING: dict[str, Pair] = {"GCC 12.2": (1.10, 0.92), "GCC 15": (1.00, 0.92)}
# Bytes in functions, as a percentage change from mainline. All others have to shrink.
SIZE = {("GCC 12.2", "series"): -0.3, ("GCC 15", "series"): -0.3, ("GCC 12.2", "LSE only"): -2.5}
# Where a limit, or mainline's count, is exceeded and by how much. The first column is a pattern
# for "compiler: column". docs/performance.md has the disassembly that explains each.
EXCESS: list[tuple[str, str, str, Pair]] = [
    ("GCC 12.2: plain C", "loop", "dec_and_test_last", (2, 2)),
    ("GCC 12.2: plain C", "caller", "kobject_put_last", (0, 1)),
    ("GCC 15: plain C", "loop", "dec_and_test_last", (1, 1)),
    ("Clang.*: plain C", "loop", "dec_and_test_last", (1, 2)),
    ("Clang.*: series", "loop", "dec_and_test_last", (0, 1)),
    ("Clang 19: series", "loop", "sub_and_test_last", (0, 1)),
    ("Clang.*: plain C", "function", "inc_not_zero_acquire", (7, 7)),
    ("Clang 19: .*", "function", "dec_not_one_last", (2, 2)),
    ("GCC 15: series", "function", "sub_and_test", (1, 0)),
]
SIZE_EXCESS = {("GCC 12.2", "series"): 0.09}


def percent(before: float, after: float) -> float:
    return 100 * (after - before) / before


def title(results: Results, compiler: str) -> str:
    """Name a compiler as the tables above do."""
    text = results["versions"][compiler]
    if clang := re.search(r"clang version (\d+)", text):
        return f"Clang {clang[1]}"
    major, minor = re.findall(r"(\d+)\.(\d+)\.\d+", text)[-1]
    return f"GCC {major}" + f".{minor}" * (int(major) < 15)


def exact(results: Results, compiler: str) -> str:
    """Return the compiler's title if the fixed limits apply to this kernel."""
    return title(results, compiler) if results["versions"]["kernel"].startswith("7.3.") else ""


def most(results: Results, compiler: str, column: str, shape: str, op: str) -> list[float]:
    row, name = results["instructions"][compiler][shape][op], exact(results, compiler)
    # Clang may spend one instruction on peeling lockref's first attempt.
    slack = op.startswith("lockref") and title(results, compiler).startswith("Clang")
    bounds = [[row["generic"][path] + slack for path in PATHS]]
    if shape != "loop" and op in MOST.get((name, column), {}):
        bounds.append(list(MOST[name, column][op]))
    if (shape, column) == ("function", "series") and op in OVER_ATOMIC_T.get(name, {}):
        over = OVER_ATOMIC_T[name][op]
        bounds.append([row["atomic_t"][path] + over[n] for n, path in enumerate(PATHS)])
    who = f"{title(results, compiler)}: {column}"
    excess = [e for w, *case, e in EXCESS if re.fullmatch(str(w), who) and case == [shape, op]]
    return [min(b[n] for b in bounds) + sum(e[n] for e in excess) for n in range(len(PATHS))]


def instructions(results: Results, compiler: str) -> Iterator[str]:
    for shape, ops in results["instructions"][compiler].items():
        for op, row in ops.items():
            for column in {"plain C", "series"} & set(row) if op != "failed_inc" else ():
                allowed = most(results, compiler, column, shape, op)
                for path, limit in zip(PATHS, allowed, strict=True):
                    got = row[column][path]
                    # The invalid system call is the control.
                    if got > limit or (op == "invalid" and got != limit):
                        yield f"{column}: {op} ({shape}, {path}) is {got}, not {limit}"


def windows(results: Results, compiler: str) -> Iterator[str]:
    for case, row in results["windows"][compiler].items():
        for column, cell in row.items():
            for path, got in cell.items():
                if got > (limit := row["generic"][path]):
                    yield f"{column}: the window of {case} ({path}) is {got}, not {limit}"


def sizes(results: Results, compiler: str) -> Iterator[str]:
    found = results["sizes"][compiler]
    for column in set(found) - {"generic"}:
        change = percent(found["generic"]["functions"], found[column]["functions"])
        key = exact(results, compiler), column
        if change >= (limit := round(SIZE.get(key, 0) + SIZE_EXCESS.get(key, 0), 2)):
            yield f"{column}: the size changed by {change:.3f}%, not {limit}%"


def timing(results: Results, compiler: str) -> Iterator[str]:
    if found := results.get("lkdtm_timings", {}).get(compiler):
        for path, limit in zip(PATHS, TIMING.get(exact(results, compiler), ()), strict=False):
            if round(over := found["series"][path] / found["atomic_t"][path], 2) > limit:
                yield f"REFCOUNT_TIMING ({path}) is {over:.2f}x, not {limit}x"


def missed(results: Results) -> list[str]:
    problems = [
        f"{title(results, compiler)}, {problem}"
        for compiler in results["instructions"]
        for check in (instructions, windows, sizes, timing)
        for problem in check(results, compiler)
    ]
    if race := (results.get("second_frees") or {}).get("random"):
        for path in PATHS:
            if (got := race["series"][path]) > (limit := 2 * race["generic"][path]):
                problems.append(f"a random put ({path}) freed {got} times, not {limit}")
    return problems
