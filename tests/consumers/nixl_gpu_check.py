"""NIXL writes scattered blocks to another process's GPU memory, and reads them back."""

import ctypes
import multiprocessing
import time
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from nixl_cu12 import nixl_agent, nixl_agent_config

BLOCKS, BLOCK = 64, 32 << 10
SIZE = 2 * BLOCKS * BLOCK
DATA = np.random.default_rng(1).integers(1, 256, SIZE, dtype=np.uint8)
# The blocks are the even ones of a buffer.
MOVED = DATA * (np.arange(SIZE) // BLOCK % 2 == 0)


class Side:
    """An agent, and its registered buffer on the first GPU."""

    def __init__(self, name: str) -> None:
        self.driver = ctypes.CDLL("libcuda.so.1")
        context, address = ctypes.c_void_p(), ctypes.c_void_p()
        assert self.driver.cuInit(0) == 0
        assert self.driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
        assert self.driver.cuCtxPushCurrent_v2(context) == 0
        assert self.driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(SIZE)) == 0
        self.address = int(address.value or 0)
        self.agent = nixl_agent(name, nixl_agent_config(backends=["UCX"]))
        self.agent.register_memory(self.agent.get_reg_descs([(self.address, SIZE, 0, "")], "VRAM"))

    def copy(self, to: int, source: int) -> None:
        pointers = ctypes.c_void_p(to), ctypes.c_void_p(source)
        assert self.driver.cuMemcpy(*pointers, ctypes.c_size_t(SIZE)) == 0

    def store(self, data: Any) -> None:
        self.copy(self.address, data.ctypes.data)

    def load(self) -> Any:
        data = np.empty(SIZE, dtype=np.uint8)
        self.copy(data.ctypes.data, self.address)
        return data

    def move(self, how: str, remote: int) -> None:
        ours, theirs = (
            self.agent.get_xfer_descs(
                [(at + 2 * i * BLOCK, BLOCK, 0) for i in range(BLOCKS)], "VRAM"
            )
            for at in (self.address, remote)
        )
        transfer = self.agent.initialize_xfer(how, ours, theirs, "target", how.encode())
        self.agent.transfer(transfer)
        while (state := self.agent.check_xfer_state(transfer)) == "PROC":
            time.sleep(0.005)
        assert state == "DONE"


def initiate(pipe: Connection) -> None:
    side = Side("initiator")
    metadata, remote = pipe.recv()
    side.agent.add_remote_agent(metadata)
    side.store(DATA)
    side.move("WRITE", remote)
    side.store(np.zeros_like(DATA))
    side.move("READ", remote)
    assert (side.load() == MOVED).all()
    pipe.recv()


def main() -> None:
    processes = multiprocessing.get_context("spawn")
    pipe, far_end = processes.Pipe()
    initiator = processes.Process(target=initiate, args=(far_end,))
    initiator.start()
    side = Side("target")
    side.store(np.zeros_like(DATA))
    pipe.send((side.agent.get_agent_metadata(), side.address))
    for how in (b"WRITE", b"READ"):
        while not side.agent.check_remote_xfer_done("initiator", how):
            assert initiator.is_alive()
            time.sleep(0.005)
        assert (side.load() == MOVED).all()
    pipe.send("seen")
    initiator.join()
    assert initiator.exitcode == 0
    print("verified")


if __name__ == "__main__":
    main()
