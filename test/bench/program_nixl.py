"""One NIXL agent reads and writes scattered blocks of another's NumPy array.

Both have NIXL's default settings and a core each. The owner's own thread sleeps meanwhile.
"""

import multiprocessing
import os
import sys
from multiprocessing.connection import Connection

import numpy as np
from distance import Sampler

BLOCK_WORDS = 4096
BLOCK_BYTES = 8 * BLOCK_WORDS
POOL_BLOCKS = 8192
PLACES = np.random.default_rng(1).permutation(POOL_BLOCKS)[:2048]
SAMPLES = 3
TRANSFERS = 10  # For a sample, which must span many time slices: the progress threads spin.
CORES = sorted(os.sched_getaffinity(0))


def be_owner(pipe: Connection, core: int) -> None:
    os.sched_setaffinity(0, [core])
    from nixl_cu12 import nixl_agent

    pool = np.arange(POOL_BLOCKS * BLOCK_WORDS).reshape(POOL_BLOCKS, BLOCK_WORDS)
    agent = nixl_agent("owner")
    memory = agent.register_memory([(pool.ctypes.data, pool.nbytes, 0, "")], "DRAM")
    pipe.send((agent.get_agent_metadata(), pool.ctypes.data))
    sampler = Sampler(1)
    while pipe.recv():
        sampler.take("", pipe.recv)
    due = -(PLACES[:, None] * BLOCK_WORDS + np.arange(BLOCK_WORDS))
    assert np.array_equal(pool[PLACES], due), "the writes left wrong bytes"
    agent.deregister_memory(memory)


def be_initiator(pipe: Connection) -> None:
    os.sched_setaffinity(0, CORES[:1])
    from nixl_cu12 import nixl_agent

    blocks = np.ones((len(PLACES), BLOCK_WORDS), np.int64)
    agent = nixl_agent("initiator")
    memory = agent.register_memory([(blocks.ctypes.data, blocks.nbytes, 0, "")], "DRAM")
    metadata, pool = pipe.recv()
    owner = agent.add_remote_agent(metadata)
    local = [(blocks.ctypes.data + at * BLOCK_BYTES, BLOCK_BYTES, 0) for at in range(len(PLACES))]
    remote = [(pool + int(at) * BLOCK_BYTES, BLOCK_BYTES, 0) for at in PLACES]
    descriptors = [agent.get_xfer_descs(side, "DRAM") for side in (local, remote)]
    sampler = Sampler(0)

    def measure(operation: str) -> None:
        request = agent.initialize_xfer(operation, *descriptors, owner)

        def transfer() -> None:
            state = agent.transfer(request)
            while state == "PROC":
                state = agent.check_xfer_state(request)
            assert state == "DONE", f"{operation} failed"

        def transfer_and_tell() -> None:
            for _ in range(TRANSFERS):
                transfer()
            pipe.send(None)

        transfer()
        for _ in range(SAMPLES):
            pipe.send(True)
            sampler.take(operation, transfer_and_tell, TRANSFERS)
        request.release()

    measure("READ")
    due = PLACES[:, None] * BLOCK_WORDS + np.arange(BLOCK_WORDS)
    assert np.array_equal(blocks, due), "the reads gave wrong bytes"
    blocks *= -1
    measure("WRITE")
    agent.remove_remote_agent(owner)
    agent.deregister_memory(memory)
    pipe.send(False)


if __name__ == "__main__":
    os.environ["NIXL_LOG_LEVEL"] = "ERROR"
    near_end, far_end = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(
        target=be_owner, args=(far_end, CORES[1 % len(CORES)]), daemon=True
    )
    process.start()
    far_end.close()
    be_initiator(near_end)
    process.join()
    sys.exit(process.exitcode)
