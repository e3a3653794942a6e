"""A TLS front for the sandbox's Temporal, which can demand a client certificate or an API key."""

import asyncio
import ssl
from contextlib import asynccontextmanager, suppress

import hpack

PREFACE_BYTES, HEADERS = 24, 1


@asynccontextmanager
async def tls_front(upstream, credentials, *, mutual=False, api_key=None):
    """Yields its address. A connection that makes a call without the key is dropped.

    With a key it is like Temporal Cloud, and does not serve the OperatorService.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(credentials.server_certificate, credentials.server_key)
    context.set_alpn_protocols(["h2"])
    if mutual:
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_verify_locations(credentials.ca)
    connections = []

    async def requests(reader, writer):
        decoder, encoder = hpack.Decoder(), hpack.Encoder()
        writer.write(await reader.readexactly(PREFACE_BYTES))
        while True:
            head = await reader.readexactly(9)
            body = await reader.readexactly(int.from_bytes(head[:3]))
            if api_key and head[3] == HEADERS:
                headers = dict(decoder.decode(body))
                if headers.get("authorization") != f"Bearer {api_key}":
                    return
                headers[":path"] = headers[":path"].replace("OperatorService", "Unserved")
                body = encoder.encode(headers)
                head = len(body).to_bytes(3) + head[3:]
            writer.write(head + body)

    async def replies(reader, writer):
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                writer.write(data)

    async def serve(reader, writer):
        connections.append((writer, asyncio.current_task()))
        back_reader, back_writer = await asyncio.open_connection(*upstream.split(":"))
        replying = asyncio.create_task(replies(back_reader, writer))
        with suppress(OSError, asyncio.IncompleteReadError):
            await requests(reader, back_writer)
        replying.cancel()
        back_writer.close()
        writer.transport.abort()

    server = await asyncio.start_server(serve, "127.0.0.1", 0, ssl=context)
    try:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        server.close()
        for writer, serving in connections:
            writer.transport.abort()
            await serving
