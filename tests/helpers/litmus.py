# SPDX-License-Identifier: GPL-2.0
"""Run compiled arm64 functions as the threads of a litmus test, under Arm's memory model."""

import functools
import re
import tempfile
from itertools import zip_longest

from harness import host
from harness.kernel.apt import Apt
from harness.kernel.disassembly import alternatives, functions

from .common import SETTINGS

# What a thread returns once a check has failed, as no report is part of a test, and at a retry.
FAILED, RETRIED = 99, 98
# These order nothing, and touch nothing that another thread sees.
PRIVATE = re.compile(
    r"nop|prfm .*|bti.*|paciasp|autiasp|(mov|add) x29, sp.*|(add|sub) sp, sp.*"
    r"|st(p|r|ur) .*\[(sp|x29)\b.*|ld[pr] (x(19|2\d|30), )+\[sp.*"
)
# An immediate of CCMP, and a difference for which CMP gives the same signed order.
DIFFERENCES = {"#0": "ADD W29, W29, #1", "#4": "", "#1": "SUB W29, W29, #1"}
BRANCH = re.compile(r"(b|b\.\w+|[ct]bn?z .*,) (\w+) <([^+>]+).*>")


@functools.cache
def herd():
    """Return the command. Only Debian's unstable has herd7, so it brings its own C library."""
    root = SETTINGS.cache / "herdtools7"
    if not root.exists():
        host.say("getting herd7")
        with host.scratch(SETTINGS.cache, "herd") as work:
            arch = host.run("dpkg", "--print-architecture").strip()
            Apt(work, "deb", ["sid"], arch).unpack_with_dependencies("herdtools7").rename(root)
    loader = next(root.glob("usr/lib/*-linux-gnu/ld-linux*"))
    model = ("-set-libdir", root / "usr/share/herdtools7/herd", "-model", "aarch64.cat")
    # The model forbids incoherent executions. Not to generate them is five times as fast.
    options = (*model, "-optace", "true")
    return (loader, "--library-path", loader.parent, root / "usr/bin/herd7", *options)


def threads(path, lse):
    """Return the functions of an object, as a CPU with or without LSE has them after boot."""
    found = functions(path, "-j", ".text")
    code = {at: insn for function in found for at, insn in function.code.items()}
    if lse:
        code |= {site: code[new] if new else "nop" for site, new in alternatives(path).items()}
    return {name: thread(name, min(own), code) for name, own in found if own}


def thread(name, start, code):
    """Spell for herd7 what can be reached from a function's start. '@' is for the thread's name.

    A retry ends the thread. An attempt that fails stores nothing, so it can only add order to
    the one that succeeds, which is tested without it.
    """
    lines = {}

    def follow(at, earlier):
        """Return the label of an instruction that is reached by way of some earlier ones."""
        if at in earlier:
            return "L@retry"
        if at not in lines:
            lines[at] = [f"L@x{at - start:x}:", *onward(at, {*earlier, at})]
        return lines[at][0][:-1]

    def onward(at, path):
        branch = BRANCH.fullmatch(insn := code[at])
        if insn == "ret":
            return ["B L@end"]
        # Only a report calls, traps or uses a global variable.
        if re.match(r"(bl|brk|adrp) ", insn) or (branch and branch[3] != name):
            return [f"MOV W0, #{FAILED}", "B L@end"]
        own = (
            [f"{branch[1].upper()} {follow(int(branch[2], 16), path)}"] if branch else spelled(insn)
        )
        retries = not insn.startswith("b ") and follow(at + 4, path) == "L@retry"
        return own + ["B L@retry"] * retries

    follow(start, set())
    flat = [line for at in sorted(lines) for line in lines[at]]
    other_flags = r"CMP W29.*\n(?:(?:MOV|ADD|SUB) .*\n)*.*\b(C[CS]|HI|L[OS]|HS|MI|PL|V[CS])\b"
    assert not re.search(other_flags, "\n".join(flat)), f"{name} uses a flag that CCMP's CMP lacks"
    targets = {line.split()[-1] + ":" for line in flat}
    used = (line for line in flat if line[-1] != ":" or line in targets)
    return (*used, "L@retry:", f"MOV W0, #{RETRIED}", "L@end:")


def spelled(insn):
    """herd7 takes capitals and decimal numbers. It lacks CMN, CCMP and some wide forms of MOV."""
    if PRIVATE.fullmatch(insn):
        return []
    if wide := re.fullmatch(r"mov w(\d+), #0x(\w{5,})", insn):
        to, value = f"W{wide[1]}", int(wide[2], 16)
        negative = value >> 16 == 0xFFFF
        return [f"MOV {to}, #{value - (1 << 32)}" if negative else f"ORR {to}, WZR, #{value}"]
    insn = re.sub(r"0x\w+", lambda n: str(int(n[0], 16)), insn).upper().replace("CMN", "ADDS WZR,")
    if not insn.startswith("CCMP "):
        return [insn]
    # A branch here would add a dependency.
    a, b, flags, condition = insn[5:].split(", ")
    lines = (
        f"MOV W29, {b}",
        DIFFERENCES[flags],
        f"CSEL W29, {a}, W29, {condition}",
        f"CMP W29, {b}",
    )
    return [line for line in lines if line]


@functools.cache
def outcomes(start, *programs):
    """Return every final state that the model allows, from each thread's code and operand.

    A state has what each thread returned, by its number, and the values of "count" and "x".
    """
    columns = [
        [f"P{n}", *(line.replace("@", str(n)) for line in code)]
        for n, (code, _) in enumerate(programs)
    ]
    inputs = (f"{n}:X0=count; {n}:X1=x; {n}:X2={i};" for n, (_, i) in enumerate(programs))
    results = (f"{n}:X0;" for n in range(len(programs)))
    text = "\n".join(
        [
            f"AArch64 refcount\n{{ int count={start}; int x=0; {' '.join(inputs)} }}",
            *(" | ".join(row) + " ;" for row in zip_longest(*columns, fillvalue="")),
            f"locations [count; x; {' '.join(results)}]\n",
        ]
    )
    with tempfile.NamedTemporaryFile("w", suffix=".litmus", buffering=1) as file:
        file.write(text)
        states = re.findall(r"(?m)^0:X0=.*", host.run(*herd(), file.name))
    if not states:
        raise host.Error(f"herd7 found no execution of this, or could not read it:\n{text}")
    pairs = (re.findall(r"(\w+)(?::X0|\])=(-?\d+);", s) for s in states if f"={RETRIED};" not in s)
    return [{int(k) if k.isdigit() else k: int(v) for k, v in state} for state in pairs]
