"""Read a text file in blocks of complete lines, as UTF-8."""

import codecs
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ranvier.option_names import format_option
from ranvier.tables.limits import MAX_LINE_BYTES

# Every character that NFC can change starts with this byte or a higher one.
FIRST_COMBINING_BYTE = 0xCC


def read_text_blocks(file: Path, encoding: str, size: int) -> Iterator[bytes]:
    """Yield about `size` bytes at a time, with LF line endings and in Unicode form NFC.

    Each block also starts with a line break, which keeps Polars from detecting a start such as
    `x^` as compressed data. Bytes that do not decode are left for `decode_block` to report.
    """
    pending = b""
    for index, chunk in enumerate(_read_utf8_chunks(file, encoding, size)):
        chunk = chunk if index else chunk.removeprefix(codecs.BOM_UTF8)
        # A final CR may be half of a CRLF.
        end = (chunk.rfind(b"\n") + 1) or (chunk.rfind(b"\r", 0, -1) + 1)
        if end:
            yield _normalize_block(b"".join([b"\n", pending, memoryview(chunk)[:end]]))
            pending = b""
        pending += chunk[end:]
        if len(pending) > MAX_LINE_BYTES:
            raise ValueError(f"A line exceeds the limit of {MAX_LINE_BYTES:,} bytes.")
    if pending:
        yield _normalize_block(b"".join([b"\n", pending, b"\n"]))


def decode_block(block: bytes, line_offset: int) -> str:
    """Return the lines of a block as text, or name the first that is not in the file's encoding."""
    try:
        return block[1:].decode()
    except UnicodeDecodeError as error:
        line = line_offset + block.count(b"\n", 0, error.start + 1)
        raise _make_decode_error(f"Line {line}") from None


def _read_utf8_chunks(file: Path, encoding: str, size: int) -> Iterator[bytes]:
    if codecs.lookup(encoding).name in ("ascii", "utf-8", "utf-8-sig"):
        yield from _read_chunks(file, size)
        return
    try:
        for text in codecs.iterdecode(_read_chunks(file, size), encoding, "surrogateescape"):
            yield text.encode(errors="surrogatepass")
    except UnicodeError:
        raise _make_decode_error(f"Read as {encoding}, the file") from None


def _read_chunks(file: Path, size: int) -> Iterator[bytes]:
    """Yield `size` bytes at a time, with the file closed in between.

    A traceback keeps a suspended generator alive, and Windows cannot remove an open file.
    """
    offset = 0
    while True:
        with file.open("rb") as stream:
            stream.seek(offset)
            chunk = stream.read(size)
        if not chunk:
            return
        offset += len(chunk)
        yield chunk


def _normalize_block(block: bytes) -> bytes:
    data = np.frombuffer(block, np.uint8)
    if data.max() >= FIRST_COMBINING_BYTE:
        text = block.decode(errors="surrogateescape")
        block = unicodedata.normalize("NFC", text).encode(errors="surrogateescape")
    if b"\r" in block:
        data = np.frombuffer(block, np.uint8)
        if (
            block.endswith(b"\r")
            or (data[np.flatnonzero(data == ord("\r")) + 1] != ord("\n")).any()
        ):
            block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        block = block.replace(b"\r", b"")
    # Fixed-width exports pad their cells with NUL.
    return block.replace(b"\0", b"") if b"\0" in block else block


def _make_decode_error(location: str) -> ValueError:
    return ValueError(
        f"{location} has bytes that do not fit the encoding. "
        f"Name the encoding with {format_option('encoding')}, or save the file as UTF-8."
    )
