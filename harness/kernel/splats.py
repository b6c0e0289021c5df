# SPDX-License-Identifier: GPL-2.0
"""Read from a console's log what went wrong, and which allocation had last been failed."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

SYMBOL = r"[\w.$]+\+0x\w+/0x\w+(?: \[\w+[^\]\n]*\])?"
FRAME = re.compile(rf"(?m)^ ({SYMBOL})(?: \(\w+\))?$")
# The terminal's output can precede any of these on its line. The first that fits gives the kind.
MARKS = {
    "fault": r"refcount_ledger: failing ",
    "kasan": r"BUG: (?:KASAN|KFENCE): ",
    "hang": r"BUG: soft lockup|INFO: task .* blocked (?:in I/O wait )?for more|detected stall",
    "crash": r"Unable to handle kernel|kernel BUG at |Internal error: |Insufficient stack space",
    "panic": r"Kernel panic - ",
    "warning": r"WARNING: |BUG: |BUG \S+ \(|UBSAN: ",
    "broken": r"refcount_repeat: error: the command no longer works",
    # These are from guest/rootfs/hangs, and from the harness if even that is silent.
    "task": r"@@ task ",
    "silent": r"@@ silent",
}
MARK = re.compile("|".join(f"(?P<{kind}>{mark})" for kind, mark in MARKS.items()))
# Those that only report, wait or allocate, at the inner end of a stack.
MACHINERY = re.compile(
    r"_*(show_stack|dump_(stack|backtrace)|print_(report|address)|k?asan_|hwasan_|ubsan_|v?panic"
    r"|check_(memory_)?region|might_|switch_to|(io_|preempt_)?schedule|refcount_ledger|should_fail"
    r"|wait_for_com|mutex_lock|msleep"
    r"|(k[vmzc]|kvm|kre|vm|vz|vre|devm_k[mv])alloc|kmem_cache_|kmemdup|kstrn?dup|kv?asprintf"
    r"|(prepare_)?alloc_(\w+_)?pages|get_(free|zeroed)_page|folio_alloc|devm_kstrdup|devres_alloc)"
)
# A program may sleep for ever in a read. It may not in these.
MUST_END = ("do_one_initcall", "__arm64_sys_delete_module", "really_probe", "device_remove")


def function(frame: str) -> str:
    return re.split(r"[+.]", frame)[0]


def without_machinery(frames: Sequence[str]) -> tuple[str, ...]:
    own = (n for n, frame in enumerate(frames) if "[" in frame or not MACHINERY.match(frame))
    return tuple(frames[next(own, 0) :])


@dataclass(frozen=True)
class Fault:
    id: str
    frames: tuple[str, ...]


@dataclass(frozen=True)
class Splat:
    kind: str  # crash, warning, kasan, hang or broken; or asleep, which is no fault of the kernel
    title: str
    frames: tuple[str, ...]  # as return addresses, the innermost first
    fault: Fault | None

    @property
    def name(self) -> str:
        """Name it by its innermost frames, or else by its allocation's.

        The first frame in a module, and the lack of a failure, are part of the name. So a listed
        fault of the kernel does not excuse a driver that ends in the same place.
        """
        cause = self.fault.frames if self.fault else ()
        # One call from a module has one error path, however many allocations are behind it.
        frames = self.frames or cause[next((n for n, f in enumerate(cause) if "[" in f), 0) :]
        chosen = [*frames[:4], *[frame for frame in (*frames, *cause) if "[" in frame][:1]]
        names = "<".join(dict.fromkeys(map(function, chosen))) or "unknown"
        return f"{self.kind}:{names}" + ":unprovoked" * (not self.fault)


def after(frame: str) -> str:
    """Turn an instruction's address into what a return address would be for it."""
    return re.sub(r"\+(0x\w+)", lambda m: f"+{int(m[1], 16) + 1:#x}", frame, count=1)


def stack(report: str) -> tuple[str, ...]:
    """Return a report's first stack."""
    start = FRAME.search(report)
    trace = re.split(r"(?m)^(?:$|---\[|Code: |task:)", report[start.start() :])[0] if start else ""
    frames = FRAME.findall(trace)
    head = report[: start.start()] if start else report
    if registers := re.search(rf"(?m)^pc : ({SYMBOL})?.*\nlr : ({SYMBOL})?", head):
        pc, lr = registers.groups()
        callers = frames[frames[:1] == [pc] :]
        # A leaf, such as memcpy(), has no frame record, so the trace lacks its caller.
        leaf = lr and function(lr) not in map(function, [pc or "", *callers[:1]])
        return (*([after(pc)] if pc else []), *([lr] if leaf else []), *callers)
    # A task that was preempted goes on where the interrupt came.
    names = [function(frame) for frame in frames]
    if report.startswith("@@ task R") and "el1h_64_irq" in names[:-1]:
        pc, *callers = frames[names.index("el1h_64_irq") + 1 :]
        return (after(pc), *callers)
    # A call that never returns can be a function's last, and then seems to be in the next one.
    return without_machinery([frame for frame in frames if "+0x0/" not in frame])


def of_tasks(tasks: Sequence[tuple[str, tuple[str, ...]]], fault: Fault | None) -> Splat:
    """Choose among those that guest/rootfs/hangs lists, by "STATE NAME" and stack."""
    hung = [t for t in tasks if t[0][0] != "S" or {*map(function, t[1])} & {*MUST_END}]
    if hung:
        task, frames = max(hung, key=lambda task: any("[" in frame for frame in task[1]))
        verb = "keeps running" if task[0] == "R" else "has waited for five minutes"
        return Splat("hang", f"{task[2:]} {verb} in the kernel", frames, fault)
    asleep = [task for task in tasks if "do_wait" not in map(function, task[1])]
    for task, frames in asleep[-1:]:
        return Splat("asleep", f"{task[2:]} sleeps in {function((*frames, '?')[0])}()", (), fault)
    return Splat("asleep", "a program keeps running, outside the kernel", (), fault)


def splats(text: str) -> Iterator[Splat]:
    # What the guest's own shutdown brings out cannot be put down to any allocation.
    text, *ending = re.split(r"(?m)@@ (end|stuck)$", text, maxsplit=1)
    marks, fault, opening, tasks = list(MARK.finditer(text)), None, "", []
    last = ""
    for mark, following in zip(marks, [*marks[1:], None], strict=False):
        report = text[mark.start() : following.start() if following else None]
        kind, line = str(mark.lastgroup), report.partition("\n")[0].strip()
        if kind == "fault":
            frames = without_machinery(re.findall(SYMBOL, line))
            fault, last = Fault(line.partition(" at ")[0].split()[-1], frames), ""
        elif kind == "task":
            tasks.append((line.removeprefix("@@ task "), stack(report)))
        elif kind == "broken":
            if last != kind:
                yield Splat(last := kind, "the command no longer works", (), fault)
        elif kind == "silent":
            yield Splat("hang", "the guest has stopped, and does not say where", (), fault)
        elif kind == "panic":
            if last not in ("crash", "hang"):
                yield Splat("crash", line, stack(report), fault)
            return
        elif kind == "crash" and following and following.lastgroup == kind and not stack(report):
            opening = opening or line
        # A program can say "WARNING: " too, but has no stack to show.
        elif (frames := stack(report)) or kind != "warning":
            title = re.sub(r",? CPU#\d+: \S+$|CPU: \d+ PID: \d+ ", "", opening or line)
            yield Splat(last := kind, title, frames, fault)
            opening = ""
    if ending[:1] == ["stuck"]:
        yield of_tasks(tasks, fault)
