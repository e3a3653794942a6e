"""JSON that is compressed when long: annotations end at 256 KiB and payloads at 2 MB."""

import base64
import zlib

from muster.values.base import Model

_COMPRESSED = "zlib:"
_COMPRESS_OVER = 8192


def pack(value: Model) -> str:
    text = value.model_dump_json(exclude_defaults=True)
    if len(text) <= _COMPRESS_OVER:
        return text
    return _COMPRESSED + base64.b64encode(zlib.compress(text.encode())).decode()


def unpack(text: str) -> str | bytes:
    if not text.startswith(_COMPRESSED):
        return text
    return zlib.decompressobj().decompress(base64.b64decode(text[len(_COMPRESSED) :]), 64 << 20)
