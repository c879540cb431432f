"""One NIXL agent reads and writes scattered blocks of another's pool, in host memory."""

import argparse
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


def be_owner(pipe: Connection, kind: str) -> None:
    pool = random_blocks(POOL_BLOCKS, ROUNDS)
    if kind == "memfd":
        file = os.memfd_create("pool")  # It stays open, so that zipc can map it into the peer.
        os.write(file, pool.tobytes())
        pool = np.frombuffer(mmap.mmap(file, pool.nbytes), dtype=np.uint8).reshape(pool.shape)
    agent = nixl_agent("owner")
    memory = agent.register_memory([(pool.ctypes.data, pool.nbytes, 0, "")], "DRAM")
    pipe.send((agent.get_agent_metadata(), pool.ctypes.data))
    pipe.recv()
    assert np.array_equal(pool, final_pool()), "the pool holds wrong bytes"
    agent.deregister_memory(memory)


def be_initiator(pipe: Connection) -> None:
    buffer = np.zeros((MOVED_BLOCKS, BLOCK_BYTES), dtype=np.uint8)
    agent = nixl_agent("initiator")
    memory = agent.register_memory([(buffer.ctypes.data, buffer.nbytes, 0, "")], "DRAM")
    metadata, pool_address = pipe.recv()
    owner = agent.add_remote_agent(metadata)

    def transfer(operation: str, blocks: NDArray[np.int64]) -> None:
        local = [(block.ctypes.data, BLOCK_BYTES, 0) for block in buffer]
        remote = [(pool_address + int(at) * BLOCK_BYTES, BLOCK_BYTES, 0) for at in blocks]
        request = agent.initialize_xfer(
            operation,
            agent.get_xfer_descs(local, "DRAM"),
            agent.get_xfer_descs(remote, "DRAM"),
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
        assert np.array_equal(buffer, model[places(turn)]), "a read gave wrong bytes"
        buffer[:] = model[places(turn)] = random_blocks(MOVED_BLOCKS, turn)
        transfer("WRITE", places(turn))
    agent.remove_remote_agent(owner)
    agent.deregister_memory(memory)
    pipe.send("done")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pool", choices=["heap", "memfd"], help="the owner's kind of memory")
    kind = parser.parse_args().pool
    near, far = multiprocessing.Pipe()
    context = multiprocessing.get_context("spawn")
    owner = context.Process(target=be_owner, args=(far, kind), daemon=True)
    owner.start()
    far.close()
    be_initiator(near)
    owner.join()
    if owner.exitcode != 0:
        print(f"the owner ended with {owner.exitcode}", file=sys.stderr)
        return 1
    print("every byte is right")
    return 0


if __name__ == "__main__":
    sys.exit(main())
