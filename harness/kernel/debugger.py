# SPDX-License-Identifier: GPL-2.0
"""Run a guest under QEMU's debugger, with the few packets of GDB's protocol that it takes."""

import contextlib
import socket
import subprocess
import tempfile
from collections.abc import Iterator

from ..host import Error
from .disassembly import symbols
from .guest import Guest

PC = 32


class Debugger:
    def __init__(self, connection: socket.socket, guest: Guest) -> None:
        self.connection = connection
        self.address = {name: at for name, at, _ in symbols(guest.kernel.out / "vmlinux")}

    def ask(self, request: str) -> str:
        return self.ask_raw(f"+${request}#{sum(request.encode()) % 256:02x}".encode())

    def ask_raw(self, data: bytes) -> str:
        self.connection.sendall(data)
        reply = ""
        while reply[-3:-2] != "#":
            if not (more := self.connection.recv(4096)):
                raise Error("QEMU ended under the debugger")
            reply += more.decode()
        return reply[reply.index("$") + 1 : -3]

    def register(self, number: int) -> int:
        return int.from_bytes(bytes.fromhex(self.ask("g")[16 * number :][:16]), "little")

    def word(self, address: int) -> int:
        return int.from_bytes(bytes.fromhex(self.ask(f"m{address:x},4")), "little", signed=True)

    def run_to(self, address: int) -> bool:
        """Return whether the guest got there before it stopped."""
        self.ask(f"Z1,{address:x},4")
        if not self.ask("c").startswith("T05"):
            return False
        self.ask(f"z1,{address:x},4")
        return True


@contextlib.contextmanager
def debug(guest: Guest) -> Iterator[Debugger]:
    """Start the guest halted."""
    command = guest.command()
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as server:
        server.bind(f"{folder}/gdb")
        server.listen()
        server.settimeout(60)
        options = ("-S", "-gdb", f"unix:{folder}/gdb", "-serial", f"file:{guest.log_path}")
        with subprocess.Popen([*command, *options], stderr=subprocess.DEVNULL) as qemu:
            try:
                with server.accept()[0] as connection:
                    connection.settimeout(guest.timeout)
                    yield Debugger(connection, guest)
            finally:
                qemu.kill()
