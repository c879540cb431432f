"""One NIXL agent reads and writes scattered blocks of another's pool, in host or GPU memory."""

import argparse
import ctypes
import mmap
import multiprocessing
import os
import sys
from multiprocessing.connection import Connection

import numpy as np
from nixl_cu12 import nixl_agent
from numpy.typing import NDArray

BLOCK_BYTES = 32 * 1024
POOL_BLOCKS = 2048
MOVED_BLOCKS = 512
ROUNDS = 3


def random_blocks(count: int, seed: int) -> NDArray[np.uint8]:
    return np.random.default_rng(seed).integers(0, 256, (count, BLOCK_BYTES), dtype=np.uint8)


def places(turn: int) -> NDArray[np.int64]:
    return np.random.default_rng(turn).permutation(POOL_BLOCKS)[:MOVED_BLOCKS]


def final_pool() -> NDArray[np.uint8]:
    pool = random_blocks(POOL_BLOCKS, ROUNDS)
    for turn in range(ROUNDS):
        pool[places(turn)] = random_blocks(MOVED_BLOCKS, turn)
    return pool


class HostBlocks:
    memory_type = "DRAM"

    def __init__(self, count: int, is_shared: bool) -> None:
        self.size = count * BLOCK_BYTES
        self.array = np.zeros((count, BLOCK_BYTES), dtype=np.uint8)
        if is_shared:
            file = os.memfd_create("pool")  # It stays open, so that zipc can map it into the peer.
            os.ftruncate(file, self.size)
            self.array = np.ndarray(self.array.shape, np.uint8, mmap.mmap(file, self.size))
        self.address: int = self.array.ctypes.data

    def write(self, blocks: NDArray[np.uint8]) -> None:
        self.array[:] = blocks

    def read(self) -> NDArray[np.uint8]:
        return self.array


class GpuBlocks:
    """Memory on the first GPU. It calls the driver itself, so the example needs no framework."""

    memory_type = "VRAM"

    def __init__(self, count: int) -> None:
        self.size = count * BLOCK_BYTES
        self.driver = ctypes.CDLL("libcuda.so.1")
        self.pointer = ctypes.c_void_p()
        context = ctypes.c_void_p()
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        self.call("cuCtxSetCurrent", context)
        self.call("cuMemAlloc_v2", ctypes.byref(self.pointer), ctypes.c_size_t(self.size))
        self.address = self.pointer.value or 0

    def call(self, name: str, *arguments: object) -> None:
        if code := self.driver[name](*arguments):
            raise RuntimeError(f"{name} gave CUDA error {code}")

    def write(self, blocks: NDArray[np.uint8]) -> None:
        self.call("cuMemcpyHtoD_v2", self.pointer, blocks.ctypes, ctypes.c_size_t(self.size))
        self.call("cuCtxSynchronize")

    def read(self) -> NDArray[np.uint8]:
        blocks = np.empty((self.size // BLOCK_BYTES, BLOCK_BYTES), dtype=np.uint8)
        self.call("cuMemcpyDtoH_v2", blocks.ctypes, self.pointer, ctypes.c_size_t(self.size))
        return blocks


def allocate(count: int, kind: str) -> HostBlocks | GpuBlocks:
    return GpuBlocks(count) if kind == "gpu" else HostBlocks(count, kind == "memfd")


def be_owner(pipe: Connection, kind: str) -> None:
    pool = allocate(POOL_BLOCKS, kind)
    pool.write(random_blocks(POOL_BLOCKS, ROUNDS))
    agent = nixl_agent("owner")
    memory = agent.register_memory([(pool.address, pool.size, 0, "")], pool.memory_type)
    pipe.send((agent.get_agent_metadata(), pool.address))
    pipe.recv()
    assert np.array_equal(pool.read(), final_pool()), "the pool holds wrong bytes"
    agent.deregister_memory(memory)


def be_initiator(pipe: Connection, kind: str) -> None:
    buffer = allocate(MOVED_BLOCKS, kind)
    agent = nixl_agent("initiator")
    memory = agent.register_memory([(buffer.address, buffer.size, 0, "")], buffer.memory_type)
    metadata, pool_address = pipe.recv()
    owner = agent.add_remote_agent(metadata)

    def transfer(operation: str, blocks: NDArray[np.int64]) -> None:
        local = [(buffer.address + at * BLOCK_BYTES, BLOCK_BYTES, 0) for at in range(len(blocks))]
        remote = [(pool_address + int(at) * BLOCK_BYTES, BLOCK_BYTES, 0) for at in blocks]
        request = agent.initialize_xfer(
            operation,
            agent.get_xfer_descs(local, buffer.memory_type),
            agent.get_xfer_descs(remote, buffer.memory_type),
            owner,
        )
        state = agent.transfer(request)
        while state == "PROC":
            state = agent.check_xfer_state(request)
        assert state == "DONE", f"{operation} failed"
        request.release()

    model = random_blocks(POOL_BLOCKS, ROUNDS)
    for turn in range(ROUNDS):
        transfer("READ", places(turn))
        assert np.array_equal(buffer.read(), model[places(turn)]), "a read gave wrong bytes"
        model[places(turn)] = random_blocks(MOVED_BLOCKS, turn)
        buffer.write(model[places(turn)])
        transfer("WRITE", places(turn))
    agent.remove_remote_agent(owner)
    agent.deregister_memory(memory)
    pipe.send("done")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pool", choices=["heap", "memfd", "gpu"], help="the owner's kind of memory")
    kind = parser.parse_args().pool
    near, far = multiprocessing.Pipe()
    context = multiprocessing.get_context("spawn")
    owner = context.Process(target=be_owner, args=(far, kind), daemon=True)
    owner.start()
    far.close()
    be_initiator(near, "gpu" if kind == "gpu" else "heap")
    owner.join()
    if owner.exitcode != 0:
        print(f"the owner ended with {owner.exitcode}", file=sys.stderr)
        return 1
    print("every byte is right")
    return 0


if __name__ == "__main__":
    sys.exit(main())
