# SPDX-License-Identifier: GPL-2.0
"""What make bench and the tests insist on, with any compiler: nothing worse than mainline."""

import re
from collections.abc import Iterator
from typing import Any

Results = dict[str, Any]
PATHS = ("LSE", "LL/SC")
OURS = ("plain C", "core", "series", "LSE only")
# The instructions by which an operation may exceed mainline's. docs/performance.md says why.
EXCESS = {
    # A put has three outcomes. Mainline gives its one branch to the last put, and we to the others.
    r"(dec_and_test|sub_and_test|kobject_put)_last": 2,
    # This ends in such a put.
    r"dec_and_lock_last": 1,
    # Peeling off the first attempt can cost a branch.
    r"lockref_put_return": 1,
}
# Mainline's has no check at all, which is the bug that the first patch fixes. It may take as
# much as the form that mainline does check.
UNCHECKED_IN_MAINLINE = {"inc_not_zero_acquire": "inc_not_zero"}


def percent(before: float, after: float) -> float:
    return 100 * (after - before) / before


def title(results: Results, compiler: str) -> str:
    text = results["versions"][compiler]
    if clang := re.search(r"clang version (\d+)", text):
        return f"Clang {clang[1]}"
    return "GCC " + str(re.findall(r"(\d+\.\d+)\.\d+", text)[-1])


def instructions(results: Results, compiler: str) -> Iterator[str]:
    for shape, ops in results["instructions"][compiler].items():
        for op, row in ops.items():
            excess = sum(n for pattern, n in EXCESS.items() if re.fullmatch(pattern, op))
            peers = row, ops[UNCHECKED_IN_MAINLINE.get(op, op)]
            for column in (c for c in OURS if c in row and op != "failed_inc"):
                for path, got in row[column].items():
                    limit = max(peer["mainline"][path] for peer in peers) + excess
                    # The invalid system call is the control.
                    if got > limit or (op == "invalid" and column != "LSE only" and got != limit):
                        yield f"{column}: {op} ({shape}, {path}) is {got}, not {limit}"


def windows(results: Results, compiler: str) -> Iterator[str]:
    for case, row in results.get("windows", {}).get(compiler, {}).items():
        for column, cell in row.items():
            for path, got in cell.items():
                if got > (limit := row["mainline"][path]):
                    yield f"{column}: the window of {case} ({path}) is {got}, not {limit}"


def sizes(results: Results, compiler: str) -> Iterator[str]:
    found = results.get("sizes", {}).get(compiler, {})
    for column in (column for column in OURS if column in found):
        if (change := percent(found["mainline"]["functions"], found[column]["functions"])) >= 0:
            yield f"{column}: the functions grew by {change:.3f}%"


def timing(results: Results, compiler: str) -> Iterator[str]:
    if found := results.get("lkdtm_timings", {}).get(compiler):
        for path in PATHS:
            if (got := found["series"][path]) > (limit := found["mainline"][path]):
                yield f"REFCOUNT_TIMING ({path}) is {got} million instructions, not {limit}"


def missed(results: Results) -> list[str]:
    problems = [
        f"{title(results, compiler)}, {problem}"
        for compiler in results["instructions"]
        for check in (instructions, windows, sizes, timing)
        for problem in check(results, compiler)
    ]
    if race := (results.get("second_frees") or {}).get("random"):
        for path in PATHS:
            if (got := race["series"][path]) > (limit := 2 * race["mainline"][path]):
                problems.append(f"a random put ({path}) freed {got} times, not {limit}")
    return problems
