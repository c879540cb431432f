"""'zipc doctor' runs this in the user's Python. Two processes move 1 MiB through one client.

With no argument it lists the clients that are installed. A line that starts with "= " is a finding.
"""

from __future__ import annotations

import asyncio
import ctypes
import importlib
import importlib.util
import multiprocessing
import signal
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from typing import Any

SIZE = 1 << 20
PATTERN = bytes(range(251)) * (SIZE // 251) + bytes(SIZE % 251)
MODULES = {"nixl": ("nixl", "nixl_cu13", "nixl_cu12"), "ucxx": ("ucxx",), "mpi4py": ("mpi4py",)}


def installed_module(client: str) -> str | None:
    return next((name for name in MODULES[client] if importlib.util.find_spec(name)), None)


def report(is_right: bool) -> None:
    if not is_right:
        sys.exit("zipc: the bytes that arrived are wrong; report this fault")
    sys.stdout.write("= right\n")
    sys.stdout.flush()


def nixl_side(pipe: Connection, is_first: bool) -> None:
    nixl = importlib.import_module(f"{installed_module('nixl')}._api")
    buffer = ctypes.create_string_buffer(bytes(SIZE) if is_first else PATTERN, SIZE)
    address = ctypes.addressof(buffer)
    agent = nixl.nixl_agent(f"doctor-{is_first}")
    memory = agent.register_memory([(address, SIZE, 0, "")], "DRAM")
    if is_first:
        metadata, remote = pipe.recv()
        owner = agent.add_remote_agent(metadata)
        ends = [agent.get_xfer_descs([(each, SIZE, 0)], "DRAM") for each in (address, remote)]
        request = agent.initialize_xfer("READ", *ends, owner)
        state = agent.transfer(request)
        while state == "PROC":
            state = agent.check_xfer_state(request)
        agent.release_xfer_handle(request)
        agent.remove_remote_agent(owner)
        pipe.send("done")
    else:
        pipe.send((agent.get_agent_metadata(), address))
        pipe.recv()
    agent.deregister_memory(memory)
    report(buffer.raw == PATTERN)


def ucxx_side(pipe: Connection, is_first: bool) -> None:
    ucxx = importlib.import_module("ucxx")
    buffer = bytearray(SIZE) if is_first else bytearray(PATTERN)

    # They meet through a listener, as Dask's workers do. That needs more of UCX_TLS than zipc.
    async def receive() -> None:
        endpoints: asyncio.Queue[Any] = asyncio.Queue()
        listener = ucxx.create_listener(endpoints.put)
        pipe.send(listener.port)
        endpoint = await endpoints.get()
        await endpoint.recv(buffer)
        await asyncio.get_running_loop().run_in_executor(None, pipe.recv)

    async def send() -> None:
        endpoint = await ucxx.create_endpoint("127.0.0.1", pipe.recv())
        await endpoint.send(buffer)
        await endpoint.close()
        pipe.send("done")

    asyncio.run(receive() if is_first else send())
    report(buffer == PATTERN)


def mpi4py_rank() -> None:
    world = importlib.import_module("mpi4py.MPI").COMM_WORLD
    if world.size != 2:
        sys.exit("zipc: mpi4py belongs to another MPI than mpiexec; put its own first on the PATH")
    buffer = bytearray(PATTERN) if world.rank == 0 else bytearray(SIZE)
    world.Bcast(buffer)
    report(buffer == PATTERN)


def run_pair(side: Callable[[Connection, bool], None]) -> int:
    near, far = multiprocessing.Pipe()
    other = multiprocessing.get_context("spawn").Process(
        target=side, args=(far, False), daemon=True
    )
    other.start()
    far.close()

    # This side could wait for ever for one that has failed.
    def end_soon_after_other() -> None:
        wait([other.sentinel])
        signal.alarm(3)

    threading.Thread(target=end_soon_after_other, daemon=True).start()
    side(near, True)
    other.join()
    return 0 if other.exitcode == 0 else 1


signal.alarm(50)  # No process must outlive the doctor's patience.
if __name__ == "__main__":
    if len(sys.argv) == 1:
        print(*(f"= {client}" for client in MODULES if installed_module(client)), sep="\n")
    elif sys.argv[1] == "mpi4py":
        mpi4py_rank()
    else:
        sys.exit(run_pair(nixl_side if sys.argv[1] == "nixl" else ucxx_side))
