# SPDX-License-Identifier: GPL-2.0
"""Decide from a console log whether each LKDTM refcount trigger was caught."""

import re
from dataclasses import dataclass

from ..host import Error
from .log import CRASH, Log

INT_MAX = 2**31 - 1
INT_MIN = -(2**31)
SATURATED = INT_MIN // 2

OVERFLOW = "saturated; leaking memory"
FROM_ZERO = "addition on 0; use-after-free"
UNDERFLOW = "underflow; use-after-free"
HIT_ZERO = "decrement hit 0; leaking memory"

RACE = "REFCOUNT_OVERFLOW_RACE"
EXTRA_PUT = "REFCOUNT_EXTRA_PUT"
MISSING_PUT = "REFCOUNT_MISSING_PUT"
# A trigger, its warning and the value from which its bad operation starts.
EXPECTED = {
    "REFCOUNT_INC_OVERFLOW": (OVERFLOW, INT_MAX),
    "REFCOUNT_ADD_OVERFLOW": (OVERFLOW, INT_MAX - 1),
    "REFCOUNT_INC_NOT_ZERO_OVERFLOW": (OVERFLOW, INT_MAX),
    "REFCOUNT_ADD_NOT_ZERO_OVERFLOW": (OVERFLOW, INT_MAX),
    "REFCOUNT_DEC_ZERO": (HIT_ZERO, 1),
    "REFCOUNT_DEC_NEGATIVE": (HIT_ZERO, 0),
    "REFCOUNT_DEC_AND_TEST_NEGATIVE": (UNDERFLOW, 0),
    "REFCOUNT_SUB_AND_TEST_NEGATIVE": (UNDERFLOW, 3),
    "REFCOUNT_SUB_AND_TEST_ZERO": (UNDERFLOW, 0),
    "REFCOUNT_INC_ZERO": (FROM_ZERO, 0),
    "REFCOUNT_ADD_ZERO": (FROM_ZERO, 0),
    "REFCOUNT_INC_SATURATED": (OVERFLOW, SATURATED),
    "REFCOUNT_DEC_SATURATED": (HIT_ZERO, SATURATED),
    "REFCOUNT_ADD_SATURATED": (OVERFLOW, SATURATED),
    "REFCOUNT_INC_NOT_ZERO_SATURATED": (OVERFLOW, SATURATED),
    "REFCOUNT_ADD_NOT_ZERO_SATURATED": (OVERFLOW, SATURATED),
    "REFCOUNT_DEC_AND_TEST_SATURATED": (UNDERFLOW, SATURATED),
    "REFCOUNT_SUB_AND_TEST_SATURATED": (UNDERFLOW, SATURATED),
    "REFCOUNT_INC_INT_MIN": (OVERFLOW, INT_MIN),
    "REFCOUNT_INC_MINUS_ONE": (OVERFLOW, -1),
    "REFCOUNT_INC_NOT_ZERO_MINUS_ONE": (OVERFLOW, -1),
    "REFCOUNT_ADD_NOT_ZERO_MINUS_ONE": (OVERFLOW, -1),
    "REFCOUNT_DEC_INT_MIN": (HIT_ZERO, INT_MIN),
    "REFCOUNT_DEC_AND_TEST_INT_MIN": (UNDERFLOW, INT_MIN),
    EXTRA_PUT: (UNDERFLOW, 0),
}
TRIGGERS = (*EXPECTED, RACE, MISSING_PUT)
# The WARNING line of 7.3, or that of the long-term kernels: the line and the function.
WARNING = re.compile(
    r"(?m)^WARNING: (?:CPU: \d+ PID: \d+ at )?lib/refcount.c:(\d+) (?:at )?([^\s,]+)"
)
# By this syzkaller knows a refcount bug.
SYZKALLER = re.compile(r"WARNING: .*lib/refcount\.c.* (?:refcount_|at)")
PC = re.compile(r"(?m)^(?:pc : |RIP: 0010:)(\S+)")


@dataclass(frozen=True)
class Verdict:
    trigger: str
    count: str
    warnings: list[str]
    problem: str  # empty for a pass


def check_implementation(log: Log, path: str, fast: bool) -> None:
    """Raise Error unless the kernel ran the implementation and atomics asked for."""
    if log.atomics != path:
        raise Error(f"the CPU uses {log.atomics} atomics, not {path}")
    announced = re.findall(r"refcount: arm64 fast path, (\S+) atomics", log.boot)
    if announced != ([path] if fast else []):
        raise Error(f"the kernel's fast path is {announced[0] if announced else 'off'}")


def warnings_in(text: str) -> list[str]:
    return re.findall(r"(?m)^refcount_t: (.*)\.$", text)


def final_count(text: str) -> str:
    """LKDTM says "saturated" for REFCOUNT_SATURATED alone, and prints other values."""
    if re.search(r"(?m)^lkdtm: \w+ detected: (still )?saturated$", text):
        return "saturated"
    other = re.search(r"(?m)^lkdtm: (?:Fail: .*?|Still at|References left:) (-?\d+)\b", text)
    return other[1] if other else "unknown"


def check_origin(trigger: str, text: str, fast: bool, echoes: bool) -> None:
    reports = len(warnings_in(text))
    found = (WARNING.findall(text), SYZKALLER.findall(text), re.findall("WARNING: ", text))
    if any(len(lines) != reports for lines in found):
        raise Error("the WARNING lines are not one from lib/refcount.c for each message")
    sites = PC.findall(text)
    if any(site.startswith("refcount_") == fast for site in sites):
        raise Error(f"not raised by {'the trap' if fast else 'generic code'}")
    held = [int(v) for v in re.findall(r"(?m)^counter at \S+ held (-?\d+) ", text)]
    if len(held) != reports:
        raise Error("the counter's value is missing")
    # The race's old values vary.
    if trigger == RACE:
        return
    if held != [EXPECTED[trigger][1]]:
        raise Error(f"the counter held {held[0]}, not {EXPECTED[trigger][1]}")
    if ("already saturated" in text) != (echoes and held == [SATURATED]):
        raise Error("an echo is not told from a new bug")
    if fast and not (sites and f"\nCall trace:\n {sites[0]}" in text):
        raise Error("the registers and the call trace do not start at the site")


def check_trigger(trigger: str, text: str, fast: bool, warns: bool, echoes: bool) -> None:
    complaint = CRASH.search(text) or re.search(r"(?m)^lkdtm: (Fail|Weird|XFAIL).*", text)
    if complaint:
        raise Error(complaint[0].strip())
    if trigger == MISSING_PUT:
        if final_count(text) != "1" or warnings_in(text):
            raise Error("the leak did not leave one reference, in silence")
        return
    if final_count(text) != "saturated":
        raise Error("the counter did not end saturated")
    if trigger == RACE and "CPUs overlapped in" not in text:
        raise Error("the CPUs were not seen to overlap")
    wanted = [OVERFLOW, UNDERFLOW] if trigger == RACE else [EXPECTED[trigger][0]]
    if sorted(warnings_in(text)) != (wanted if warns else []):
        raise Error(f"expected the warning {' and '.join(wanted) if warns else 'to be off'}")
    if warns:
        check_origin(trigger, text, fast, echoes)


def judge(
    log: Log, path: str, fast: bool = True, warns: bool = True, echoes: bool = True
) -> list[Verdict]:
    """Judge the output of fire_all. The caller also has to check that the log is complete.

    The core alone does not mark echoes.
    """
    verdicts = []
    for trigger in TRIGGERS:
        text = problem = ""
        try:
            _, text = log.result(trigger)
            check_implementation(log, path, fast)
            check_trigger(trigger, text, fast, warns, echoes)
            log.step(trigger)
        except Error as error:
            problem = str(error)
        verdicts.append(Verdict(trigger, final_count(text), warnings_in(text), problem))
    fired = re.findall(r"(?m)^@@ step (REFCOUNT_\w+)$", log.text)
    unknown = [name for name in fired if name not in TRIGGERS]
    return verdicts + [Verdict(name, "unknown", [], "no expected result") for name in unknown]
