"""Pixels as a PNG file.

Pillow tries five filters on every row, which takes five times as long as this. They do little for a chart,
which is mostly flat colour.
"""

import struct
import zlib

import numpy as np

from mpisurv.arrays import Array

SIGNATURE = b"\x89PNG\r\n\x1a\n"
BITS = 8  # for each channel
RGBA = 6  # PNG's code for that kind of pixel
COMPRESSION = 3  # zlib's level. The default takes three times as long, to save a quarter of the bytes.
METRES_PER_INCH = 0.0254


def encoded(pixels: Array, dpi: float) -> bytes:
    """`pixels` is (height, width, 4), of bytes."""
    height, width, _ = pixels.shape
    rows = np.pad(pixels.reshape(height, -1), ((0, 0), (1, 0)))  # each starts with its filter, and 0 is none
    per_metre = round(dpi / METRES_PER_INCH)
    chunks = {
        b"IHDR": struct.pack(">IIBBxxx", width, height, BITS, RGBA),
        b"pHYs": struct.pack(">II?", per_metre, per_metre, True),  # the flag says that the unit is the metre
        b"IDAT": zlib.compress(rows.data, COMPRESSION),
        b"IEND": b"",
    }
    return SIGNATURE + b"".join(_chunk(kind, content) for kind, content in chunks.items())


def _chunk(kind: bytes, content: bytes) -> bytes:
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))
