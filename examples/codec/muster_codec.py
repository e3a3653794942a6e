"""Encrypts Temporal payloads with AES-GCM, and decrypts them for Temporal's UI and CLI.

    export CODEC_KEY=$(openssl rand -hex 32)
    PYTHONPATH=examples/codec MUSTER_PAYLOAD_CODEC=muster_codec:from_environment muster serve

Run as a program, it is a codec server on loopback for callers with the token that it prints. Put a
real one behind your own sign-in.
"""

import argparse
import os
import secrets

from aiohttp import web
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from google.protobuf import json_format
from temporalio.api.common.v1 import Payload, Payloads
from temporalio.converter import PayloadCodec

ENCRYPTED = b"binary/encrypted"
NONCE_BYTES = 12


class Encryption(PayloadCodec):
    def __init__(self, key):
        self._cipher = AESGCM(key)

    async def encode(self, payloads):
        return [self._encrypted(payload) for payload in payloads]

    async def decode(self, payloads):
        return [self._decrypted(payload) for payload in payloads]

    def _encrypted(self, payload):
        nonce = os.urandom(NONCE_BYTES)
        data = nonce + self._cipher.encrypt(nonce, payload.SerializeToString(), None)
        return Payload(metadata={"encoding": ENCRYPTED}, data=data)

    def _decrypted(self, payload):
        if payload.metadata.get("encoding") != ENCRYPTED:
            return payload
        nonce, data = payload.data[:NONCE_BYTES], payload.data[NONCE_BYTES:]
        return Payload.FromString(self._cipher.decrypt(nonce, data, None))


def from_environment():
    return Encryption(bytes.fromhex(os.environ["CODEC_KEY"]))


def codec_server(codec, token, ui):
    """Answers under /TOKEN/, since Temporal UI can be given a URL but no header."""
    cors = {
        "Access-Control-Allow-Origin": ui,
        "Access-Control-Allow-Headers": "content-type,x-namespace",
    }

    async def handle(request):
        if not secrets.compare_digest(request.match_info["token"].encode(), token.encode()):
            raise web.HTTPNotFound
        if request.method == "OPTIONS":
            return web.Response(headers=cors)
        given = json_format.Parse(await request.read(), Payloads()).payloads
        result = await getattr(codec, request.match_info["action"])(given)
        return web.json_response(json_format.MessageToDict(Payloads(payloads=result)), headers=cors)

    app = web.Application()
    app.router.add_route("*", "/{token}/{action:encode|decode}", handle)
    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int, default=8081)
    parser.add_argument("--ui", default="http://localhost:8233", help="Temporal UI's origin")
    options, token = parser.parse_args(), secrets.token_urlsafe()
    endpoint = f"http://127.0.0.1:{options.port}/{token}"
    web.run_app(
        codec_server(from_environment(), token, options.ui),
        host="127.0.0.1",
        port=options.port,
        print=lambda _: print(f"Codec endpoint: {endpoint}", flush=True),
    )
