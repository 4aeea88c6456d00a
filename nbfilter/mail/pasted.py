"""A message that was pasted as text. It is decoded already, whatever charset its headers name."""

import codecs

from nbfilter.mail.mime import leaves, parse


def as_message(text: str) -> bytes:
    """The headers stay, since they are evidence. A byte order mark outranks the charset that a part declares."""
    data = text.lstrip().encode(errors="replace")
    starts = [
        part.body_start
        for part in leaves(parse(data))
        if part.data is data and not data[part.body_start : part.end].isascii() and part.body_start
    ]
    return codecs.BOM_UTF8.join(data[start:end] for start, end in zip([0, *starts], [*starts, None], strict=True))
