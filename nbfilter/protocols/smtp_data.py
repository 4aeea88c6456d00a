"""The DATA phase of SMTP, in both directions.

Only CRLF.CRLF ends a message. A bare LF becomes CRLF on the way in, before dots are doubled on the way
out, so nothing inside a message can end it at a next hop that is more lenient.
"""

import re
from collections.abc import Iterator

_END = b"\r\n.\r\n"
_SLICE_BYTES = 256 * 1024
# Most mail has neither, and one search is faster than the passes that would mend them.
_BARE_LF_OR_DOT = re.compile(rb"\n(?:(?<!\r\n)|\.)")
_LEADING_DOT = re.compile(rb"\n\.")


class DataReader:
    def __init__(self) -> None:
        self._held = b"\r\n"  # the line end of the DATA command, so that the first line is like any other
        self._skip = 2

    def feed(self, chunk: bytes) -> tuple[bytes, bytes | None]:
        """(more of the message, what followed its end or None if it has not ended)."""
        window = self._held + chunk
        rest, first = None, _BARE_LF_OR_DOT.search(window)
        cut = window.find(_END, max(first.start() - 1, 0)) if first else -1
        if cut >= 0:
            cut, rest = cut + 2, window[cut + len(_END) :]
        else:
            cut = len(window) - next((size for size in (4, 3, 2, 1) if window.endswith(_END[:size])), 0)
            self._held = window[cut:]
        piece = window[:cut]
        if first and first.end() <= cut:
            has_bare_lf = piece.count(b"\n") != piece.count(b"\r\n")
            piece = piece.replace(b"\r\n.", b"\r\n")
            if has_bare_lf:
                piece = piece.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
        if piece and self._skip:
            piece, self._skip = piece[self._skip :], 0
        return piece, rest


def stuffed(head: bytes, data: bytes, body_start: int) -> Iterator[bytes]:
    """`head`, then `data` from `body_start`, in slices with leading dots doubled. The final dot is not included."""
    piece, starts_line = head, True
    for at in range(body_start, max(len(data), body_start + 1), _SLICE_BYTES):
        piece += data[at : at + _SLICE_BYTES]
        if _LEADING_DOT.search(piece):
            piece = piece.replace(b"\n.", b"\n..")
        yield b"." + piece if starts_line and piece.startswith(b".") else piece
        piece, starts_line = b"", piece.endswith(b"\n")
