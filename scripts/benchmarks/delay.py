"""A TCP relay on loopback that makes each round trip longer, as a network would."""

import asyncio
import contextlib
import multiprocessing
import socket
from collections.abc import Iterator


async def _copy(source: asyncio.StreamReader, target: asyncio.StreamWriter, delay: float) -> None:
    """Each piece is held for `delay`, and does not hold up the next."""
    later = asyncio.get_running_loop().call_later
    with contextlib.suppress(ConnectionError):
        while data := await source.read(1 << 16):
            later(delay, target.write, data)
    later(delay, target.close)


async def _serve(listener: socket.socket, port: int, delay: float) -> None:
    async def join(requests: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        client.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        replies, server = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(_copy(requests, server, delay), _copy(replies, client, 0))

    await (await asyncio.start_server(join, sock=listener)).serve_forever()


@contextlib.contextmanager
def delayed(port: int, delay: float) -> Iterator[int]:
    """Yields a port that leads to `port`. The relay is a process, so that the clients' threads do not slow it."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        relay = multiprocessing.get_context("fork").Process(target=lambda: asyncio.run(_serve(listener, port, delay)))
        relay.start()
        try:
            yield listener.getsockname()[1]
        finally:
            relay.kill()
            relay.join()
