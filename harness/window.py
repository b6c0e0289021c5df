# SPDX-License-Identifier: GPL-2.0
"""Count the instructions from a bad store to its saturation, by single-stepping QEMU."""

import socket
import subprocess
import tempfile

from .build import Kernel
from .disassembly import symbols
from .guest import COUNTED, Guest
from .host import Error
from .judge import SATURATED

TRIGGER = "REFCOUNT_INC_ZERO"
PC = 32


class Debugger:
    """The few packets of GDB's remote protocol that it takes."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection

    def ask(self, request: str) -> str:
        self.connection.sendall(f"+${request}#{sum(request.encode()) % 256:02x}".encode())
        reply = ""
        while reply[-3:-2] != "#":
            if not (more := self.connection.recv(4096)):
                raise Error("QEMU ended before the trigger did")
            reply += more.decode()
        return reply[reply.index("$") + 1 : -3]

    def register(self, number: int) -> int:
        return int.from_bytes(bytes.fromhex(self.ask("g")[16 * number :][:16]), "little")

    def word(self, address: int) -> int:
        return int.from_bytes(bytes.fromhex(self.ask(f"m{address:x},4")), "little", signed=True)

    def steps_to_saturation(self, entry: int) -> int:
        self.ask(f"Z1,{entry:x},4")
        self.ask("c")
        self.ask(f"z1,{entry:x},4")
        counter = bad = 0
        for step in range(100_000):
            if not counter:
                insn = self.word(self.register(PC))
                # The trigger's first LDADD or STXR on a word is its bad increment.
                if insn & 0xFFE0FC00 in (0xB8200000, 0x88007C00):
                    counter = self.register(insn >> 5 & 31)
            self.ask("s")
            value = self.word(counter) if counter else 0
            if value == 1 and not bad:
                bad = step
            elif value == SATURATED and bad:
                return step - bad
            elif not bad:
                counter = 0
        raise Error(f"{TRIGGER} did not store 1 and then saturate")


def window(kernel: Kernel, cpu: str) -> int:
    """The count includes the store that saturates."""
    guest = Guest(kernel, cpu, "window", f"step fire fire {TRIGGER}", smp=1, accel=COUNTED)
    command = guest.command()
    entry = next(a for name, a, _ in symbols(kernel.out / "vmlinux") if name == f"lkdtm_{TRIGGER}")
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as server:
        server.bind(f"{folder}/gdb")
        server.listen()
        server.settimeout(60)
        debug = ("-S", "-gdb", f"unix:{folder}/gdb", "-serial", f"file:{guest.log_path}")
        with subprocess.Popen([*command, *debug], stderr=subprocess.DEVNULL) as qemu:
            try:
                with server.accept()[0] as connection:
                    connection.settimeout(120)
                    return Debugger(connection).steps_to_saturation(entry)
            finally:
                qemu.kill()
