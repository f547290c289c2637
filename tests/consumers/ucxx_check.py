"""UCXX, the layer under Dask, in two processes: a tagged round trip and an active message."""

import asyncio
import subprocess
import sys

import numpy as np
import ucxx
from ucxx._lib_async import Endpoint

SIZE = 1 << 20


async def serve(endpoint: Endpoint) -> None:
    data = np.empty(SIZE, "u1")
    await endpoint.recv(data)
    await endpoint.send(data + 1)
    await endpoint.am_send(await endpoint.am_recv())
    await asyncio.sleep(0.3)
    await endpoint.close()


async def server() -> None:
    listener = ucxx.create_listener(serve)
    await asyncio.to_thread(subprocess.check_call, [sys.executable, __file__, str(listener.port)])
    listener.close()
    print("verified")


async def client(port: int) -> None:
    endpoint = await ucxx.create_endpoint("127.0.0.1", port)
    sent, received = np.arange(SIZE).astype("u1"), np.zeros(SIZE, "u1")
    await endpoint.send(sent)
    await endpoint.recv(received)
    await endpoint.am_send(b"echo")
    assert bytes(await endpoint.am_recv()) == b"echo" and (received == sent + 1).all()
    await endpoint.close()


asyncio.run(client(int(sys.argv[1])) if sys.argv[1:] else server())
