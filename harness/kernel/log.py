# SPDX-License-Identifier: GPL-2.0
"""A guest's console log, cut into the steps that guest/rootfs/init marks."""

import re
from dataclasses import dataclass

from ..host import Error

CRASH = re.compile(r"(?m)^.*(?:Internal error: |Unable to handle kernel|Kernel panic|Oops: ).*$")
SPLAT = re.compile(r"(?m)^.*(?:WARNING: |BUG: |INFO: |detected stall).*")
# A CPU that takes the console over repeats the message that was being written, from its first line.
REPLAY = re.compile(
    r"(?m)^(?:((?:.+\n){0,3}.*)\n+)?\*\* replaying previous printk message \*\*\n(?(1)(?=\1))"
)


def without_replays(text: str) -> str:
    return REPLAY.sub("", text)


@dataclass(frozen=True)
class Log:
    text: str
    where: str = "the log"

    def check_complete(self) -> "Log":
        if crash := CRASH.search(self.text):
            raise Error(f"the kernel crashed: {crash[0].strip()}; see {self.where}")
        if not re.search(r"(?m)^@@ end$", self.text):
            raise Error(f"the end marker is missing after {self.last_step()}; see {self.where}")
        return self

    @property
    def atomics(self) -> str:
        return "LSE" if "CPU features: detected: LSE atomic instructions" in self.boot else "LL/SC"

    def last_step(self) -> str:
        return str(["boot", *re.findall(r"(?m)^@@ (step .*)$", self.text)][-1])

    @property
    def boot(self) -> str:
        return self.text.partition("@@ ")[0]

    def result(self, name: str) -> tuple[int, str]:
        """Return a step's exit status, and all that was logged during it."""
        pattern = rf"(?ms)^@@ step {re.escape(name)}\n((?:(?!^@@ step ).)*?)^@@ status (\d+)$"
        if found := re.search(pattern, self.text):
            return int(found[2]), found[1]
        raise Error(f"step {name} did not run to its end; see {self.where}")

    def step(self, name: str) -> str:
        status, text = self.result(name)
        if status:
            raise Error(f"step {name} exited with {status}; see {self.where}:\n{text[-1500:]}")
        return text
