"""One NIXL agent reads a PyTorch CPU tensor from another's process, and writes it back doubled."""

import multiprocessing
import sys
from multiprocessing.connection import Connection

import torch
from nixl import nixl_agent

ELEMENTS = 4 * 1024 * 1024


def original() -> torch.Tensor:
    return torch.arange(ELEMENTS, dtype=torch.int64)


def be_owner(pipe: Connection) -> None:
    tensor = original()
    agent = nixl_agent("owner")
    memory = agent.register_memory(tensor)
    pipe.send((agent.get_agent_metadata(), agent.get_serialized_descs(memory.trim())))
    pipe.recv()
    assert torch.equal(tensor, 2 * original()), "the write left wrong bytes"
    agent.deregister_memory(memory)


def be_initiator(pipe: Connection) -> None:
    tensor = torch.zeros_like(original())
    agent = nixl_agent("initiator")
    memory = agent.register_memory(tensor)
    metadata, remote = pipe.recv()
    owner = agent.add_remote_agent(metadata)

    def transfer(operation: str) -> None:
        request = agent.initialize_xfer(
            operation, memory.trim(), agent.deserialize_descs(remote), owner
        )
        state = agent.transfer(request)
        while state == "PROC":
            state = agent.check_xfer_state(request)
        assert state == "DONE", f"{operation} failed"
        agent.release_xfer_handle(request)

    transfer("READ")
    assert torch.equal(tensor, original()), "the read gave wrong bytes"
    tensor.mul_(2)
    transfer("WRITE")
    agent.remove_remote_agent(owner)
    agent.deregister_memory(memory)
    pipe.send("done")


def main() -> int:
    near, far = multiprocessing.Pipe()
    owner = multiprocessing.get_context("spawn").Process(target=be_owner, args=(far,), daemon=True)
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
