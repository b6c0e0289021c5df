# SPDX-License-Identifier: GPL-2.0
"""Turn the benchmark's results into tables and a chart."""

import itertools
from collections.abc import Mapping
from typing import Any

from ..table import table
from .limits import PATHS, Results, percent, title

HEADLINE = ("atomic_t", "mainline", "plain C", "series")
COLUMNS = (*HEADLINE, "core", "no checks", "atomic_t, LSE only", "LSE only", "cmpxchg")
MAIN = ("inc", "add", "dec", "dec_and_test", "sub_and_test", "inc_not_zero")


def both(cell: Mapping[str, Any] | None, form: str = "{}") -> str:
    return " / ".join(form.format(cell[path]) for path in PATHS if cell and path in cell)


def grid(corner: str, rows: Mapping[str, Any], columns: tuple[str, ...] = COLUMNS) -> str:
    """Tabulate LSE / LL/SC pairs, in those columns that any row has."""
    used = [column for column in columns if any(column in row for row in rows.values())]
    body = ([name, *(both(row.get(column)) for column in used)] for name, row in rows.items())
    return table([corner, *used], body)


def headline(results: Results, compiler: str) -> str:
    """The table that the README and the cover letter repeat."""
    counts = results["instructions"][compiler]
    rows = {op: counts["function"][op] for op in ("inc", "dec_and_test", "inc_not_zero")}
    rows["both, in a loop"] = counts["pair"]["get_put"]
    order = ("inc", "dec_and_test", "both, in a loop", "inc_not_zero")
    return grid("operation", {name: rows[name] for name in order}, HEADLINE)


def syscalls(rows: Results) -> str:
    def relative(row: Results, column: str) -> dict[str, str]:
        changes = {path: percent(row["mainline"][path], n) for path, n in row[column].items()}
        return (
            row[column] if column == "mainline" else {p: f"{c:+.2f}%" for p, c in changes.items()}
        )

    return grid(
        "workload", {name: {c: relative(row, c) for c in row} for name, row in rows.items()}
    )


def against_the_limit(results: Results, compiler: str) -> str:
    """Say how much of what mainline's checks cost the series wins back."""
    calls, sizes = results["instructions"][compiler]["syscall"], results["sizes"][compiler]
    columns = ("mainline", "series", "no checks")
    found = {name: [calls[name][column] for column in columns] for name in ("unix", "udp", "tcp")}
    found["bytes in functions"] = [{"LSE": sizes[column]["functions"]} for column in columns]
    rows = []
    for name, (most, ours, least) in found.items():
        won = {p: f"{(most[p] - ours[p]) / (most[p] - least[p] or 1):.0%}" for p in most}
        rows.append((name, both(most), both(ours), both(least), both(won)))
    return table(("workload", *columns, "won back"), rows)


def size_table(size: Results) -> str:
    pairs = {"all functions": tuple(size["function_bytes"].values())}
    pairs |= {
        name: (n, size["sections"]["series"][name])
        for name, n in size["sections"]["mainline"].items()
    }
    rows = [(name, a, b, f"{b - a:+}", f"{percent(a, b):+.3f}%") for name, (a, b) in pairs.items()]
    return table(("bytes", "mainline", size.get("column", "series"), "change", "relative"), rows)


def size_overview(results: Results) -> str:
    rows = [
        [title(results, compiler), column]
        + [f"{n} ({percent(found['mainline'][key], n):+.3f}%)" for key, n in cell.items()]
        for compiler, found in results["sizes"].items()
        for column, cell in found.items()
    ]
    return table(("compiler", "kernel", "bytes in functions", ".text"), rows)


def lkdtm_timing(timing: Results) -> str:
    def over(cell: Results) -> str:
        return both({path: cell[path] / timing["atomic_t"][path] for path in PATHS}, "{:.2f}")

    rows = [(name, both(cell), over(cell)) for name, cell in timing.items()]
    return table(("counter", "million instructions", "over atomic_t"), rows)


def times(measured: Results) -> str:
    rows = [
        (name, column, "{} ({} to {})".format(*cell["ns"]))
        for name, row in measured["median_min_max"].items()
        for column, cell in row.items()
    ]
    return table(("operation", "implementation", "ns: median (range)"), rows)


def sections(results: Results) -> dict[str, str]:
    parts, first = {}, next(iter(results["instructions"]))
    for compiler, counts in results["instructions"].items():
        name = title(results, compiler)
        parts[f"{name}: one operation in a function"] = grid("operation", counts["function"])
        parts[f"{name}: inlined in a loop"] = grid("operation", counts["loop"] | counts["pair"])
        if "caller" in counts:
            parts[f"{name}: the kernel's own puts"] = grid("function", counts["caller"])
        if "syscall" in counts:
            parts[f"{name}: system calls"] = syscalls(counts["syscall"])
        if "no checks" in results.get("sizes", {}).get(compiler, {}):
            parts[f"{name}: against a kernel with no checks"] = against_the_limit(results, compiler)
        if found := results["windows"].get(compiler):
            parts[f"{name}: from a bad store to its saturation"] = grid("case", found)
        if found := results.get("lkdtm_timings", {}).get(compiler):
            parts[f"{name}: LKDTM's timing triggers"] = lkdtm_timing(found)
    if race := results.get("second_frees"):
        parts["Second frees, emulated"] = grid("put", race, ("rounds", "mainline", "series"))
    if "sizes" in results:
        parts["Size"] = size_overview(results)
    parts[f"Size in detail, with {title(results, first)}"] = size_table(results["size"])
    if own := results.get("config_size"):
        parts[f"Size with {own['config']}"] = size_table(own)
    if timed := results.get("times"):
        kind = "EMULATED times, which say nothing about hardware" if timed["emulated"] else "Times"
        parts[f"{kind} ({timed['cpus']} CPUs, {timed['runs']} runs)"] = times(timed)
    return parts


def render(results: Results) -> str:
    versions = (f"- {name}: {text}" for name, text in results["versions"].items())
    head = "\n".join(["Instruction counts, not times, as LSE / LL/SC. Measured with:\n", *versions])
    return "\n\n".join([head, *(f"### {n}\n\n{body}" for n, body in sections(results).items())])


def chart(results: Results, compiler: str = "") -> str:
    """Draw the main operations as bars, in one panel per CPU path."""
    colours = {"atomic_t": "#999", "mainline": "#d55e00", "plain C": "#e6b800", "series": "#0072b2"}
    compiler = compiler or next(iter(results["instructions"]))
    counts = results["instructions"][compiler]["function"]
    shapes = ['<rect width="760" height="470" fill="white"/>']

    def text(x: float, y: float, words: object, style: str = "") -> None:
        shapes.append(f'<text x="{x}" y="{y}" {style}>{words}</text>')

    def bar(x: float, y: float, width: float, colour: str, words: object) -> None:
        shapes.append(f'<rect x="{x}" y="{y}" width="{width}" height="11" fill="{colour}"/>')
        text(x + width + 4, y + 10, words)

    text(10, 20, f"Instructions per operation ({title(results, compiler)}, QEMU)", 'font-size="15"')
    for n, (column, colour) in enumerate(colours.items()):
        bar(410 + 85 * n, 10, 11, colour, column)
    for n, op in enumerate(MAIN):
        text(105, 92 + 66 * n, op, 'text-anchor="end"')
    for x, path in zip((115, 420), PATHS, strict=True):
        text(x, 52, path, 'font-weight="bold"')
        for (n, op), (k, column) in itertools.product(enumerate(MAIN), enumerate(colours)):
            count = counts[op][column][path]
            bar(x, 62 + 66 * n + 13 * k, 11 * count, colours[column], count)
    svg = '<svg xmlns="http://www.w3.org/2000/svg" width="760" height="470"'
    return "\n".join([f'{svg} font-family="sans-serif" font-size="12">', *shapes, "</svg>\n"])
