"""NIXL, the KV-cache mover of inference servers: one process writes to another, and notifies it."""

import multiprocessing
import time
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from nixl_cu12 import nixl_agent, nixl_agent_config

COUNT = 1 << 16


def agent_with(name: str, array: Any) -> Any:
    agent = nixl_agent(name, nixl_agent_config(backends=["UCX"]))
    agent.register_memory(agent.get_reg_descs([(array.ctypes.data, array.nbytes, 0, "")], "DRAM"))
    return agent


def write(pipe: Connection) -> None:
    source = np.arange(COUNT, dtype=np.int64)
    writer = agent_with("writer", source)
    metadata, destination = pipe.recv()
    writer.add_remote_agent(metadata)
    local, remote = (
        writer.get_xfer_descs([(address, source.nbytes, 0)], "DRAM")
        for address in (source.ctypes.data, destination)
    )
    transfer = writer.initialize_xfer("WRITE", local, remote, "target", b"done")
    writer.transfer(transfer)
    while writer.check_xfer_state(transfer) == "PROC":
        time.sleep(0.005)
    pipe.recv()


def main() -> None:
    processes = multiprocessing.get_context("spawn")
    pipe, far_end = processes.Pipe()
    writer = processes.Process(target=write, args=(far_end,))
    writer.start()
    destination = np.zeros(COUNT, dtype=np.int64)
    target = agent_with("target", destination)
    pipe.send((target.get_agent_metadata(), destination.ctypes.data))
    while not target.check_remote_xfer_done("writer", b"done"):
        assert writer.is_alive()
        time.sleep(0.005)
    pipe.send("seen")
    writer.join()
    assert writer.exitcode == 0 and (destination == np.arange(COUNT)).all()
    print("verified")


if __name__ == "__main__":
    main()
