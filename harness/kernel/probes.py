# SPDX-License-Identifier: GPL-2.0
"""Did the drivers in a user's module get a device? If not, the hunt has hardly run them."""

import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from . import findings, targets
from .build import Kernel
from .guest import Guest
from .module import users_modules


def guest_for(kernel: Kernel, target: targets.Target, modules: Sequence[Path]) -> Guest:
    """Run the command once with every probe logged, and then ask the modules for their drivers."""
    files = users_modules(kernel)
    folders = (f"/sys/module/{file.stem.replace('-', '_')}/drivers/*" for file in files)
    once = f"echo 1 >/sys/module/kernel/parameters/initcall_debug\n{target.once}"
    script = f"""
        sh -c {shlex.quote(target.command)}; sleep 2
        dmesg | grep 'probe of '
        {"; ".join(f"insmod /{file.name} 2>/dev/null" for file in files)}
        for driver in {" ".join(folders)}; do
            [ ! -e "$driver" ] || echo "@@ driver ${{driver##*/}}"
        done
    """
    watched = targets.Target(target.name, target.devices, once, target.command)
    return targets.machine(kernel, watched, modules, f"hunt-{target.name}-probes", script, True)


def results(text: str) -> dict[str, list[int]]:
    """Return for each driver, as "bus:name", what its probes returned."""
    probes = re.findall(r"probe of .* with driver (.*) returned (-?\d+) ", text)
    return {
        driver: [int(status) for name, status in probes if name == driver.partition(":")[2]]
        for driver in re.findall(r"@@ driver (.*)", text)
    }


def unprobed(drivers: Mapping[str, Mapping[str, list[int]]]) -> dict[str, findings.Finding]:
    """From each target's results, make a finding of each driver that none has given a device."""
    found = {}
    for driver in dict.fromkeys(driver for each in drivers.values() for driver in each):
        returned = [status for each in drivers.values() for status in each.get(driver, [])]
        if 0 not in returned:
            why = f"fails with {-abs(returned[-1])}" if returned else "never ran"
            title = f"the probe of the driver {driver} {why}; give it a device with TARGETS="
            where = {"where": "", "targets": [name for name in drivers if driver in drivers[name]]}
            name = "unprobed:" + re.sub(r"\s", "_", driver)
            found[name] = findings.plain("unprobed", title) | where
    return found
