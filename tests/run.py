# SPDX-License-Identifier: GPL-2.0
"""Run 'make test' and its like with unittest, and say where the time went."""

import contextlib
import os
import signal
import sys
import unittest

from harness import host, settings
from harness.host import ROOT
from harness.table import table

from .helpers.common import SETTINGS
from .helpers.kernels import building_ahead

# What each target runs, by what the tests need.
FOLDERS = {
    "lint": ("lint",),
    "check": ("lint", "plain"),
    "test": ("plain", "demo"),
    "test-full": ("plain", "demo", "core", "matrix"),
    "test-hunt": ("hunt",),
}
# make check leaves out each class whose name starts with this.
SLOW = "Slow"


def since(start):
    """Return the seconds of wall time and of CPU time since a call of os.times()."""
    *cpu, wall = (after - before for before, after in zip(start, os.times(), strict=True))
    return round(wall), round(sum(cpu))


class Progress(unittest.TextTestResult):
    total, rows = 0, []

    def getDescription(self, test):
        return test.id().removeprefix("tests.")

    def startTest(self, test):
        self.start, self.known = os.times(), self.errors + self.failures
        self.stream.write(f"[{self.testsRun + 1}/{self.total}] ")
        super().startTest(test)

    def stopTest(self, test):
        self.rows.append((self.getDescription(test), *since(self.start)))
        # The summary can be hours away.
        for problem in self.errors + self.failures:
            if problem not in self.known:
                self.stream.writeln(problem[1])
        super().stopTest(test)


def flatten(suite):
    for test in suite:
        yield from flatten(test) if isinstance(test, unittest.TestSuite) else [test]


def main(target):
    only, loader = list(SETTINGS.only), unittest.TestLoader()
    order = FOLDERS[target]
    tests = list(flatten(loader.loadTestsFromName("tests.lint")))
    if target != "lint":
        tests += flatten(loader.discover(str(ROOT / "tests"), "test_*.py", str(ROOT)))
    if "plain" in order and (missing := settings.lacking(SETTINGS.patch_dir)):
        lack = f"{SETTINGS.base} lacks {' and '.join(missing)}"
        if target == "check":
            return f"error: {lack}, which 'make check' needs; run it without BASE="
        host.say(f"{lack}, so only tests/core/ runs")
        order = ("core",)
    if target == "check":
        tests = [test for test in tests if not type(test).__name__.startswith(SLOW)]
    tests = [test for folder in order for test in tests if test.id().startswith(f"tests.{folder}.")]
    # Its kernels are the last to be built.
    tests.sort(key=lambda test: ".test_configurations." in test.id())
    tests = [test for test in tests if not only or any(word in test.id() for word in only)]
    if loader.errors or not tests:
        return "\n".join(loader.errors) or f"error: no test of 'make {target}' matches ONLY={only}"

    Progress.total, start = len(tests), os.times()
    runner = unittest.TextTestRunner(sys.stdout, verbosity=2, resultclass=Progress)
    with building_ahead() if "matrix" in order and not only else contextlib.nullcontext():
        result = runner.run(unittest.TestSuite(tests))
    print(table(("test", "seconds", "CPU seconds"), result.rows))
    print("{} s of wall time, {} s of CPU time".format(*since(start)))
    # A test that skips itself has checked nothing.
    bad = result.errors + result.failures + result.skipped
    failed = len({getattr(test, "test_case", test).id() for test, _ in bad})
    print(f"{len(tests) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main(sys.argv[1]))
    except (host.Error, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("interrupted; the kernels that were built are kept for the next run")
