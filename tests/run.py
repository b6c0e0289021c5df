# SPDX-License-Identifier: GPL-2.0
"""Run 'make test', 'make test-full' or 'make lint', and end with a count."""

import hashlib
import os
import signal
import sys
import time
import unittest
from dataclasses import replace

from harness import compiler, guest, host, settings, source
from harness.host import ROOT


def flatten(suite):
    for test in suite:
        yield from flatten(test) if isinstance(test, unittest.TestSuite) else [test]


def inputs(chosen):
    """Yield everything that a slow test's result depends on, whichever base it is for."""
    for base in settings.bases():
        own = chosen if base == chosen.base else replace(chosen, base=base, kernel=None)
        yield source.stock(own).encode()
    for folder in ("configs", "guest", "harness", "patches", "tests"):
        for path in sorted((ROOT / folder).rglob("*")):
            if path.is_file() and "__pycache__" not in path.parts:
                yield path.read_bytes()
    tools = [compiler.GCC, compiler.X86_GCC, compiler.Compiler("-19"), compiler.Compiler("-22")]
    for each in (chosen.compiler, compiler.gcc_15(chosen.cache), *tools):
        compiler.check(each)
        yield each.version.encode()
    for arch in ("arm64", "x86_64"):
        yield host.run(guest.qemu(arch), "--version").encode()


def passes_folder(chosen):
    """Name the place that remembers slow passes."""
    digest = hashlib.sha256(b"".join(inputs(chosen))).hexdigest()
    folder = chosen.cache / chosen.base / "passed" / digest[:16]
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def main(target):
    chosen = settings.read(os.environ)
    loader = unittest.TestLoader()
    pattern = "lint.py" if target == "lint" else "test_*.py"
    found = flatten(loader.discover(str(ROOT / "tests"), pattern, str(ROOT)))
    slow, quick = [], []
    for test in found:
        (slow if test.id().startswith("tests.full.") else quick).append(test)
    tests = quick + slow * (target == "test-full")
    if only := list(chosen.only):
        tests = [test for test in tests if any(word in test.id() for word in only)]
    if loader.errors or not tests:
        return "\n".join(loader.errors) or f"error: no test of 'make {target}' matches ONLY={only}"

    failed = 0
    passes = passes_folder(chosen) if any(test in slow for test in tests) else None
    for test in tests:
        stamp = passes / test.id() if test in slow else None
        if stamp and stamp.exists() and not only:
            print(f"ok    {test.id()} (in an earlier run)", flush=True)
            continue
        result, start = unittest.TestResult(), time.monotonic()
        test.run(result)
        seconds = time.monotonic() - start
        problems = result.errors + result.failures + result.skipped
        print(f"{'FAIL' if problems else 'ok':5} {test.id()} ({seconds:.0f} s)", flush=True)
        for case, text in problems:
            print(f"{case}\n{text}", flush=True)
        failed += bool(problems)
        if stamp:
            stamp.unlink(missing_ok=True) if problems else stamp.touch()
    print(f"{len(tests) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main(sys.argv[1]))
    except (host.Error, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("interrupted; run the command again to carry on")
