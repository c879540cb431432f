"""As gpu-bench, but through NIXL's Python interface, with its defaults."""

import argparse
import importlib
import multiprocessing
import random
import statistics
import time
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from typing import NamedTuple

from gpu_memory import Driver
from pair import expect_on_gpu, report_progress, run_pair

TILE_BYTES = (4 << 20) + 1  # Odd, so that no piece holds the same bytes as another.


class Workload(NamedTuple):
    way: str
    pieces: int
    piece: int
    repeats: int

    @property
    def size(self) -> int:
        return self.pieces * self.piece


class Peer:
    def __init__(self, options: argparse.Namespace, name: str, device: int) -> None:
        self.workloads: list[Workload] = options.workloads
        self.driver = Driver(device)
        self.buffer = self.driver.allocate(max(workload.size for workload in self.workloads))
        self.agent = importlib.import_module(options.package).nixl_agent(name)
        extent = (self.buffer.address, self.buffer.size, self.driver.device, "")
        self.memory = self.agent.register_memory([extent], "VRAM")
        report_progress()

    def each_workload(
        self, pipe: Connection, as_source: str, run: Callable[[Workload], None]
    ) -> None:
        """Both processes go through them in step. This one is the source of one way's."""
        for seed, workload in enumerate(self.workloads):
            tile = random.Random(seed).randbytes(min(TILE_BYTES, workload.size))
            content = (tile * (workload.size // len(tile) + 1))[: workload.size]
            if workload.way == as_source:
                self.buffer.write(content)
            meet(pipe)
            run(workload)
            meet(pipe)
            if workload.way != as_source and self.buffer.read(workload.size) != content:
                raise RuntimeError("wrong bytes have arrived")
            report_progress()


def meet(pipe: Connection) -> None:
    pipe.send(None)
    pipe.recv()


def own(options: argparse.Namespace, pipe: Connection) -> None:
    peer = Peer(options, "owner", 1)
    pipe.send((peer.agent.get_agent_metadata(), peer.buffer.address, peer.driver.device))
    peer.each_workload(pipe, "get", lambda _: None)
    meet(pipe)
    peer.agent.deregister_memory(peer.memory)


def initiate(options: argparse.Namespace, result: Connection, pipe: Connection) -> None:
    peer = Peer(options, "initiator", 0)
    agent = peer.agent
    metadata, remote_address, remote_device = pipe.recv()
    owner = agent.add_remote_agent(metadata)
    figures = []

    def measure(workload: Workload) -> None:
        way, pieces, piece, repeats = workload
        # NIXL joins pieces that touch on both sides, and no two in a row do here.
        offsets = [index * 37 % pieces * piece for index in range(pieces)]
        local, remote = (
            agent.get_xfer_descs([(base + at, piece, device) for at in offsets], "VRAM")
            for base, device in ((peer.buffer.address, 0), (remote_address, remote_device))
        )
        request = agent.initialize_xfer("WRITE" if way == "put" else "READ", local, remote, owner)
        times = []
        for _ in range(repeats + 1):  # The first warms up.
            start = time.perf_counter()
            state = agent.transfer(request)
            while state == "PROC":
                state = agent.check_xfer_state(request)
            times.append(time.perf_counter() - start)
            if state != "DONE":
                raise RuntimeError(f"a {way} ended in the state {state}")
        request.release()
        figure = "untimed" if peer.driver.is_fake else f"{statistics.median(times[1:]) * 1e6:.3f}"
        figures.append(f"NIXL {options.contender} {way} {pieces} {piece} {figure}")

    peer.each_workload(pipe, "put", measure)
    agent.remove_remote_agent(owner)
    meet(pipe)
    agent.deregister_memory(peer.memory)
    result.send(figures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("package", help="such as nixl_cu12")
    parser.add_argument("contender", help="cuda_ipc, or a name that begins with zipc")
    parser.add_argument("words", nargs="+", help="put|get PIECES PIECE_BYTES REPEATS, for each")
    options = parser.parse_args()
    options.workloads = [
        Workload(options.words[at], *map(int, options.words[at + 1 : at + 4]))
        for at in range(0, len(options.words), 4)
    ]
    figures, result = multiprocessing.Pipe()
    counters = run_pair(partial(own, options), partial(initiate, options, result))
    moved_bytes = sum((workload.repeats + 1) * workload.size for workload in options.workloads)
    expect_on_gpu(counters, moved_bytes if options.contender.startswith("zipc") else 0)
    print("\n".join(figures.recv()))


if __name__ == "__main__":
    main()
