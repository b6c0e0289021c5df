# SPDX-License-Identifier: GPL-2.0
"""Turn the benchmark's JSON into tables, a chart and a verdict on the limits."""

import itertools
from typing import Any

from .table import table

Results = dict[str, Any]
PATHS = ("LSE", "LL/SC")
COLUMNS = ("atomic_t", "generic", "plain C", "cmpxchg", "series")
# Instructions with GCC 12.2 on 7.3, as LSE and LL/SC.
LIMITS = {
    ("function", "inc"): (7, 9),
    ("function", "add"): (7, 10),
    ("function", "dec"): (6, 8),
    ("function", "dec_and_test"): (6, 8),
    ("function", "sub_and_test"): (8, 10),
    ("function", "inc_not_zero"): (11, 11),
    ("pair", "get_put"): (9, 15),
    ("function", "lockref_get"): (11, 16),
    ("function", "lockref_get_not_dead"): (14, 19),
    ("function", "lockref_put_return"): (14, 19),
}
TIMING_LIMITS = (1.10, 0.92)
SIZE_LIMIT = -0.5


def both(cell: dict[str, Any] | None, form: str = "{}") -> str:
    return " / ".join(form.format(cell[path]) for path in PATHS) if cell else ""


def ratio(top: dict[str, int], bottom: dict[str, int]) -> dict[str, float]:
    return {path: top[path] / bottom[path] for path in PATHS}


def percent(before: float, after: float) -> float:
    return 100 * (after - before) / before


def has_limits(results: Results) -> bool:
    versions = results["versions"]
    return " 12.2" in versions["gcc"] and bool(versions["kernel"].startswith("7.3."))


def missed(results: Results) -> list[str]:
    """Compare the series with generic code, and with the limits where they apply."""
    problems = []
    for compiler, shapes in results["instructions"].items():
        limits = LIMITS if compiler == "gcc" and has_limits(results) else {}
        for shape, ops in shapes.items():
            for (op, row), (n, path) in itertools.product(ops.items(), enumerate(PATHS)):
                got, most = row["series"][path], row["generic"][path]
                if (shape, op) in limits:
                    most = min(most, limits[shape, op][n])
                if (got > most and op != "failed_inc") or (op == "invalid" and got != most):
                    problems.append(f"{op} ({shape}, {compiler}, {path}) is {got}, not {most}")
    if has_limits(results):
        if (change := percent(*results["size"]["function_bytes"].values())) > SIZE_LIMIT:
            problems.append(f"the size changed by {change:.3f}%, not {SIZE_LIMIT}%")
        if timing := results.get("lkdtm_timing"):
            for path, limit in zip(PATHS, TIMING_LIMITS, strict=True):
                if (over := ratio(timing["series"], timing["atomic_t"])[path]) > limit:
                    problems.append(f"REFCOUNT_TIMING ({path}) is {over:.2f}x, not {limit}x")
    return problems


def operations(results: Results, compiler: str, *shapes: str) -> str:
    columns = COLUMNS if compiler == "gcc" else ("generic", "series")
    rows = [
        [op, *(both(row.get(column)) for column in columns)]
        + [" / ".join(map(str, LIMITS.get((shape, op), ())))] * (compiler == "gcc")
        for shape in shapes
        for op, row in results["instructions"][compiler][shape].items()
    ]
    return table(["operation", *columns] + ["limit"] * (compiler == "gcc"), rows)


def syscalls(results: Results, compiler: str) -> str:
    rows = []
    for name, row in results["instructions"][compiler]["syscall"].items():
        change = {path: percent(row["generic"][path], row["series"][path]) for path in PATHS}
        rows.append((name, both(row["generic"]), both(row["series"]), both(change, "{:+.2f}%")))
    return table(("workload", "generic", "series", "change"), rows)


def size_table(size: Results) -> str:
    pairs = {"all functions": tuple(size["function_bytes"].values())}
    pairs |= {
        name: (n, size["sections"]["series"][name]) for name, n in size["sections"]["stock"].items()
    }
    rows = [(name, a, b, f"{b - a:+}", f"{percent(a, b):+.3f}%") for name, (a, b) in pairs.items()]
    return table(("bytes", "stock", "series", "change", "relative"), rows)


def sizes(size: Results) -> str:
    stock, series = size["function_bytes"].values()
    return "\n".join(
        [
            size_table(size),
            "",
            f"- Limit for all functions: {SIZE_LIMIT}%.",
            f"- {size['sites']} trap sites, {(series - stock) / size['sites']:+.1f} bytes each.",
            f"- {len(size['lost_frame'])} functions no longer begin with a stack frame.",
            f"- No longer inlined everywhere: {', '.join(size['no_longer_inlined']) or 'none'}.",
            f"- Now inlined everywhere: {', '.join(size['now_inlined']) or 'none'}.",
        ]
    )


def lkdtm_timing(timing: Results) -> str:
    limit = " / ".join(f"{limit:.2f}" for limit in TIMING_LIMITS)
    rows = [
        (
            name,
            both(cell),
            both(ratio(cell, timing["atomic_t"]), "{:.2f}"),
            limit * (name == "series"),
        )
        for name, cell in timing.items()
    ]
    return table(("counter", "million instructions", "over atomic_t", "limit"), rows)


def times(measured: Results) -> str:
    rows = [
        [name, column]
        + [
            "{} ({} to {})".format(*cell[unit]) if cell[unit] else "n/a"
            for unit in ("ns", "cycles")
        ]
        for name, row in measured["median_min_max"].items()
        for column, cell in row.items()
    ]
    return table(("operation", "implementation", "ns: median (range)", "cycles"), rows)


def render(results: Results) -> str:
    parts = {}
    for compiler in results["instructions"]:
        name = "GCC" if compiler == "gcc" else "Clang"
        parts[f"{name}: one operation in a function"] = operations(results, compiler, "function")
        parts[f"{name}: inlined in a loop"] = operations(results, compiler, "loop", "pair")
        parts[f"{name}: system calls"] = syscalls(results, compiler)
    if "lkdtm_timing" in results:
        parts["LKDTM's timing triggers"] = lkdtm_timing(results["lkdtm_timing"])
    parts["Size"] = sizes(results["size"])
    if own := results.get("config_size"):
        parts[f"Size with {own['config']}"] = size_table(own)
    windows = [(name, both(cell)) for name, cell in results["window"].items()]
    parts["From a bad store to its saturation"] = table(("code", "instructions"), windows)
    columns = (
        ("generic", *results["disassembly"]["generic"]),
        ("series", *results["disassembly"]["series"]),
    )
    lines = (f"{a:40}{b}".rstrip() for a, b in itertools.zip_longest(*columns, fillvalue=""))
    parts["refcount_inc(), before and after"] = "\n".join(["```", *lines, "```"])
    if timed := results.get("times"):
        kind = "EMULATED times, which say nothing about hardware" if timed["emulated"] else "Times"
        parts[f"{kind} ({timed['cpus']} CPUs, {timed['runs']} runs)"] = times(timed)
    versions = "; ".join(f"{name}: {text}" for name, text in results["versions"].items())
    head = f"Instruction counts, not times, as LSE / LL/SC.\nMeasured with {versions}."
    return "\n\n".join([head, *(f"### {title}\n\n{body}" for title, body in parts.items())])


def chart(results: Results) -> str:
    """Draw the main operations as bars, in one panel per CPU path."""
    colours = {"atomic_t": "#999", "generic": "#d55e00", "plain C": "#e6b800", "series": "#0072b2"}
    counts = results["instructions"]["gcc"]["function"]
    ops = [op for shape, op in LIMITS if shape == "function" and "lockref" not in op]
    shapes = ['<rect width="760" height="470" fill="white"/>']

    def text(x: float, y: float, words: object, style: str = "") -> None:
        shapes.append(f'<text x="{x}" y="{y}" {style}>{words}</text>')

    def bar(x: float, y: float, width: float, colour: str, words: object) -> None:
        shapes.append(f'<rect x="{x}" y="{y}" width="{width}" height="11" fill="{colour}"/>')
        text(x + width + 4, y + 10, words)

    text(10, 20, "Instructions per operation (GCC, counted by QEMU)", 'font-size="15"')
    for n, (column, colour) in enumerate(colours.items()):
        bar(410 + 85 * n, 10, 11, colour, column)
    for n, op in enumerate(ops):
        text(105, 92 + 66 * n, op, 'text-anchor="end"')
    for x, path in zip((115, 420), PATHS, strict=True):
        text(x, 52, path, 'font-weight="bold"')
        for (n, op), (k, column) in itertools.product(enumerate(ops), enumerate(colours)):
            count = counts[op][column][path]
            bar(x, 62 + 66 * n + 13 * k, 13 * count, colours[column], count)
    svg = '<svg xmlns="http://www.w3.org/2000/svg" width="760" height="470"'
    return "\n".join([f'{svg} font-family="sans-serif" font-size="12">', *shapes, "</svg>\n"])
