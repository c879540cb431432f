"""Moves a framework's tensors through UCP while its allocator splits, grows, shrinks and reuses.

Every byte must be right, and must have gone through zipc_cuda from GPU to GPU.
"""

import argparse
import multiprocessing
import os
import random
from collections.abc import Callable
from contextlib import ExitStack
from ctypes import c_void_p
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from gpu_memory import Allocator, Cupy, Driver, Tensor, Torch
from pair import expect_on_gpu, report_progress, run_pair
from ucp import Session

MiB = 1 << 20
LARGEST = 64 * MiB
ALLOCATORS: dict[str, Callable[[], Allocator]] = {"torch": Torch, "cupy": Cupy, "driver": Driver}


class Peer:
    def __init__(self, options: argparse.Namespace, pipe: Connection) -> None:
        self.pipe = pipe
        self.allocator = ALLOCATORS[options.allocator]()
        report_progress()
        self.session = Session(options.libucp)
        self.source = random.Random(1).randbytes(LARGEST + MiB)
        pipe.send(self.session.address())
        self.session.connect(pipe.recv())

    def content(self, start: int, size: int) -> bytes:
        return self.source[start : start + size]

    def expect(self, tensor: Tensor, start: int) -> None:
        if tensor.read() != self.content(start, tensor.size):
            raise RuntimeError(f"a tensor of {tensor.size} bytes holds wrong ones")

    def listen(self) -> Any:  # noqa: ANN401
        while not self.pipe.poll():
            self.session.progress()
        report_progress()
        return self.pipe.recv()


class Initiator(Peer):
    """Does as the owner asks, with tensors from its own allocator."""

    def serve(self) -> None:
        self.keys: dict[int, c_void_p] = {}
        while request := self.listen():
            getattr(self, request[0])(*request[1:])
            self.pipe.send(None)
        self.session.close()

    def unpack(self, address: int, key: bytes) -> None:
        self.keys[address] = self.session.unpack(key)

    def forget(self, address: int) -> None:
        self.session.destroy_key(self.keys.pop(address))

    def empty_cache(self) -> None:
        self.allocator.empty_cache()

    def exchange(self, address: int, size: int, start: int) -> None:
        local = self.allocator.allocate(size)
        self.session.get(local, address, self.keys[address])
        self.expect(local, start)
        local.write(self.content(start + 1, size))
        self.session.put(local, address, self.keys[address])

    def receive(self, size: int, start: int) -> None:
        local = self.allocator.allocate(size)
        self.session.receive(local)
        self.expect(local, start)


class Owner(Peer):
    """Its tensors are known by their addresses, and each is registered for as long as it lives."""

    def __init__(self, options: argparse.Namespace, pipe: Connection) -> None:
        super().__init__(options, pipe)
        self.tensors: dict[int, tuple[Tensor, ExitStack]] = {}
        self.exchanges = 0
        self.moved_bytes = 0

    def ask(self, *request: object) -> None:
        self.pipe.send(request)
        self.listen()

    def share(self, size: int) -> int:
        tensor = self.allocator.allocate(size)
        registration = ExitStack()
        self.tensors[tensor.address] = tensor, registration
        key = registration.enter_context(self.session.registered(tensor))
        self.ask("unpack", tensor.address, key)
        self.exchange(tensor.address)
        return tensor.address

    def free(self, address: int) -> None:
        self.ask("forget", address)
        self.tensors.pop(address)[1].close()

    def empty_cache(self) -> None:
        self.ask("empty_cache")
        self.allocator.empty_cache()

    def exchange(self, *addresses: int) -> None:
        """A get, a put and a message for each tensor."""
        for address in addresses:
            tensor = self.tensors[address][0]
            self.exchanges += 1
            start = 3 * self.exchanges
            tensor.write(self.content(start, tensor.size))
            self.ask("exchange", address, tensor.size, start)
            self.expect(tensor, start + 1)
            tensor.write(self.content(start + 2, tensor.size))
            self.pipe.send(("receive", tensor.size, start + 2))
            self.session.send(tensor)
            self.listen()
            self.moved_bytes += 3 * tensor.size


def split(owner: Owner) -> None:
    owner.free(owner.share(LARGEST))
    first, middle, last = (owner.share(size) for size in (3 * MiB + 512, 19 * MiB, 5 * MiB))
    owner.free(middle)
    owner.exchange(first, owner.share(2 * MiB + 1), owner.share(4096), last)


def grow(owner: Owner) -> None:
    owner.exchange(*(owner.share(size) for size in (3 * MiB, 30 * MiB, 100, 50 * MiB)))


def empty_cache(owner: Owner) -> None:
    owner.free(owner.share(LARGEST))
    kept = owner.share(3 * MiB)
    owner.free(owner.share(50 * MiB))
    owner.empty_cache()
    owner.exchange(kept, owner.share(30 * MiB))


def reuse(owner: Owner) -> None:
    addresses = []
    for _ in range(6):
        addresses.append(owner.share(24 * MiB))
        owner.free(addresses[-1])
        owner.empty_cache()
    if len(set(addresses)) == len(addresses):
        raise RuntimeError("the allocator reused no address, so this case shows nothing")


def seeded(owner: Owner) -> None:
    dice = random.Random(1)
    for _ in range(120):
        roll = dice.randrange(100)
        if not owner.tensors or (roll < 35 and len(owner.tensors) < 12):
            owner.share(dice.randint(1, dice.choice([MiB, MiB, 7 * MiB, 26 * MiB])))
        elif roll < 60:
            owner.free(dice.choice(list(owner.tensors)))
        elif roll < 75:
            owner.empty_cache()
        else:
            owner.exchange(dice.choice(list(owner.tensors)))


CASES = {case.__name__: case for case in (split, grow, empty_cache, reuse, seeded)}


def own(options: argparse.Namespace, result: Connection, pipe: Connection) -> None:
    owner = Owner(options, pipe)
    CASES[options.case](owner)
    for address in list(owner.tensors):
        owner.free(address)
    pipe.send(None)
    owner.session.close()
    result.send(owner.moved_bytes)


def initiate(options: argparse.Namespace, pipe: Connection) -> None:
    Initiator(options, pipe).serve()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libucp", help="the path of UCX's library")
    parser.add_argument("allocator", choices=ALLOCATORS)
    parser.add_argument("case", choices=CASES)
    options = parser.parse_args()
    os.environ["UCX_RNDV_THRESH"] = "0"  # So that the counters can account for every message.
    moved_bytes, result = multiprocessing.Pipe()
    counters = run_pair(partial(own, options, result), partial(initiate, options))
    expect_on_gpu(counters, moved_bytes.recv())


if __name__ == "__main__":
    main()
