"""Compressed mail files, known by their first bytes: Dovecot's have no suffix."""

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Iterator

from nbfilter.compression import zstd

CHUNK_BYTES = 256 * 1024
_DOVECOT_LZ4 = b"Dovecot-LZ4\x0d\x2a\x9b\xc5"
_MOST_LZ4_CHUNK_BYTES = 2 * 1024 * 1024


class DamagedFile(ValueError):
    pass


def chunks_of(file: io.BufferedReader) -> Iterator[bytes]:
    """The file's content, decompressed as it is read."""
    start = file.peek(len(_DOVECOT_LZ4))
    try:
        if start.startswith(_DOVECOT_LZ4):
            yield from _dovecot_lz4_chunks(file)
            return
        stream = _decompressing(file, start)
        while chunk := stream.read(CHUNK_BYTES):
            yield chunk
    except (EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, gzip.BadGzipFile, RuntimeError) as error:
        raise DamagedFile(f"it is compressed, and damaged or cut short ({error})") from None


def _decompressing(file: io.BufferedReader, start: bytes) -> io.BufferedIOBase:
    if start.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=file)
    if start.startswith(b"BZh") and start[4:10] == b"1AY&SY":
        return bz2.BZ2File(file)
    if start.startswith(b"\xfd7zXZ\0"):
        return lzma.LZMAFile(file)
    if start.startswith(b"\x28\xb5\x2f\xfd") or start[1:4] == b"\x2a\x4d\x18":  # pzstd starts with a frame to skip
        return zstd.ZstdFile(file)
    if start.startswith(b"\x04\x22\x4d\x18"):
        from lz4.frame import LZ4FrameFile

        return LZ4FrameFile(file)  # type: ignore[no-any-return]
    return file


def _dovecot_lz4_chunks(file: io.BufferedReader) -> Iterator[bytes]:
    """After the mark comes the size of the largest chunk, and then blocks that each start with their own size."""
    from lz4 import block

    largest = min(int.from_bytes(file.read(len(_DOVECOT_LZ4) + 4)[-4:]), _MOST_LZ4_CHUNK_BYTES)
    while size := int.from_bytes(file.read(4)):
        try:
            yield block.decompress(file.read(min(size, _MOST_LZ4_CHUNK_BYTES)), uncompressed_size=largest)
        except block.LZ4BlockError as error:
            raise EOFError(error) from None
