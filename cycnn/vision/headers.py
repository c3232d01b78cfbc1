"""A picture's format and size, read from its header.

OpenCV tells neither without decoding, and gives no cause when it fails. Reading the header first
refuses an oversized picture before it is allocated, and names what is unsupported.
"""

import re
from collections.abc import Callable
from struct import calcsize, unpack_from

from cycnn.errors import PictureError

SIGNATURE_BYTES = 32

_SIGNATURE = re.compile(
    rb"(?P<JPEG>\xff\xd8\xff)"
    rb"|(?P<PNG>\x89PNG\r\n\x1a\n)"
    rb"|(?P<WebP>RIFF....WEBP)"
    rb"|(?P<GIF>GIF8[79]a)"
    rb"|(?P<TIFF>II[*+]\0|MM\0[*+])"
    rb"|(?P<BMP>BM.{13}\0\0\0)"
    rb"|(?P<AVIF>....ftypavi[fs])"
    rb"|(?P<JP2>\0\0\0\x0cjP  )"
    rb"|(?P<PNM>P[1-6]\s+(?:#|\d+\s+\d))",
    re.DOTALL,
)
_JPEG_MARKER = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]")
_JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_TIFF_INTEGERS = {1: "B", 3: "H", 4: "I", 8: "h", 9: "i", 16: "Q"}
_TIFF_WIDTH, _TIFF_HEIGHT, _TIFF_BITS, _TIFF_CHANNELS = 256, 257, 258, 277


def picture_format(head: bytes) -> str | None:
    """Name the format of a file that starts with `head`, if it is one that can be read."""
    match = _SIGNATURE.match(head)
    return match.lastgroup if match else None


def picture_size(data: bytes, kind: str) -> tuple[int, ...]:
    """Give the stored width and height. A broken header raises whatever it trips over."""
    return _READERS[kind](data)


def _place(data: bytes, name: bytes) -> int:
    if (at := data.find(name, 0)) < 0:  # a mapped file has no `index`
        raise LookupError(name)
    return at


def _jpeg(data: bytes) -> tuple[int, ...]:
    at = 2
    while marker := _JPEG_MARKER.search(data, at):
        at = marker.end()
        if data[at - 1] in _JPEG_FRAMES:
            bits, height, width = unpack_from(">BHH", data, at + 2)
            if bits > 8:
                raise PictureError(f"a JPEG with {bits}-bit samples is not supported")
            return width, height
        at += data[at] << 8 | data[at + 1]  # over the segment, and any thumbnail inside it
    raise ValueError("no frame")


def _tiff(data: bytes) -> tuple[int, ...]:
    order = "<" if data[:2] == b"II" else ">"
    word, counter = ("Q", "Q") if b"+" in data[2:4] else ("I", "H")  # BigTIFF has wider fields
    step = calcsize(order + word)
    (at,) = unpack_from(order + word, data, step)
    (entries,) = unpack_from(order + counter, data, at)
    at += calcsize(order + counter)
    tags: dict[int, int] = {}
    for _ in range(entries):
        tag, kind, count, offset = unpack_from(f"{order}HH{word}{word}", data, at)
        if tag in (_TIFF_WIDTH, _TIFF_HEIGHT, _TIFF_BITS, _TIFF_CHANNELS):
            code = order + _TIFF_INTEGERS[kind]
            inline = count * calcsize(code) <= step
            tags.setdefault(tag, unpack_from(code, data, at + 4 + step if inline else offset)[0])
        at += 4 + 2 * step
    if tags.get(_TIFF_CHANNELS, 1) > 4:
        raise PictureError(f"a TIFF with {tags[_TIFF_CHANNELS]} channels is not supported")
    if tags.get(_TIFF_BITS, 1) > 16:
        raise PictureError(f"a TIFF with {tags[_TIFF_BITS]}-bit samples is not supported")
    return tags[_TIFF_WIDTH], tags[_TIFF_HEIGHT]


def _webp(data: bytes) -> tuple[int, ...]:
    if data[12:16] == b"VP8X":
        return tuple(1 + int.from_bytes(data[at : at + 3], "little") for at in (24, 27))
    if data[12:16] == b"VP8L":
        (bits,) = unpack_from("<I", data, 21)
        return 1 + (bits & 0x3FFF), 1 + (bits >> 14 & 0x3FFF)
    return tuple(side & 0x3FFF for side in unpack_from("<HH", data, 26))


def _bmp(data: bytes) -> tuple[int, ...]:
    width, height = unpack_from("<HH" if data[14] == 12 else "<ii", data, 18)
    return width, abs(height)  # negative for top-down rows


def _avif(data: bytes) -> tuple[int, ...]:
    # Tiles and thumbnails each state a size too; the picture's is the largest.
    start = _place(data, b"meta") - 4
    box = data[start : start + unpack_from(">I", data, start)[0]]
    return max(unpack_from(">II", box, m.end()) for m in re.finditer(b"ispe\0\0\0\0", box))


def _pnm(data: bytes) -> tuple[int, ...]:
    _, width, height = re.sub(rb"#.*", b"", data[:4096]).split()[:3]
    return int(width), int(height)


_READERS: dict[str, Callable[[bytes], tuple[int, ...]]] = {
    "JPEG": _jpeg,
    "PNG": lambda data: unpack_from(">II", data, _place(data, b"IHDR") + 4),
    "WebP": _webp,
    "GIF": lambda data: unpack_from("<HH", data, 6),
    "TIFF": _tiff,
    "BMP": _bmp,
    "AVIF": _avif,
    "JP2": lambda data: unpack_from(">II", data, _place(data, b"ihdr") + 4)[::-1],
    "PNM": _pnm,
}
