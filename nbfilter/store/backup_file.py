"""The backup file: gzip over JSON lines, with a header first and a count last. `docs/redis.md` has the format."""

import contextlib
import gzip
import zlib
from collections.abc import Iterator
from io import BufferedIOBase
from pathlib import Path

import msgspec

from nbfilter.bayes.similarity import is_valid_sketch
from nbfilter.errors import NbfilterError
from nbfilter.store.packing import unpack_tokens
from nbfilter.store.records import (
    FORMAT,
    Entry,
    EvictedExample,
    Reporter,
    State,
    Tally,
)

MAX_LINE_BYTES = 64 * 1024 * 1024


class Header(msgspec.Struct, tag="nbfilter-backup"):
    version: int
    state: State


class TokenCounts(msgspec.Struct, tag="counts"):
    tokens: dict[str, Tally]


class Journal(msgspec.Struct, tag="journal"):
    entries: list[Entry]


class Forgotten(msgspec.Struct, tag="forgotten"):
    digests: dict[str, str]


class Undone(msgspec.Struct, tag="undone"):
    digests: dict[str, str]


class Reporters(msgspec.Struct, tag="reporters"):
    records: dict[str, Reporter]


class Layer(msgspec.Struct, tag="layer"):
    user: str
    sketches: dict[str, bytes]


class Correspondents(msgspec.Struct, tag="correspondents"):
    user: str
    digests: list[tuple[int, bytes]]


class End(msgspec.Struct, tag="end"):
    lines: int


Line = Header | TokenCounts | Journal | Forgotten | Undone | Reporters | Layer | Correspondents | End


def header_of(path: Path) -> Header | None:
    """None if it is no backup."""
    with contextlib.suppress(NbfilterError, OSError), path.open("rb") as file:
        return line if isinstance(line := next(read_lines(file, "")), Header) else None
    return None


def is_sound(line: Line) -> bool:
    """A file can be well-formed, and still hold what would break every later scan."""

    def are_counts(*numbers: float) -> bool:
        return all(0 <= number < 10**10 for number in numbers)

    match line:
        case Header(state=state):
            *numbers, spam_kinds, ham_kinds = msgspec.structs.astuple(state.totals)
            numbers += [*spam_kinds.values(), *ham_kinds.values(), state.epoch, state.last_entry, state.last_learned]
            return are_counts(*numbers)
        case TokenCounts(tokens=tokens):
            return all(
                len(token.encode().split()) == 1 and " " not in token and are_counts(*tally)
                for token, tally in tokens.items()
            )
        case Journal(entries=entries):
            examples: list[Entry | EvictedExample] = [
                *entries,
                *(evicted for entry in entries for evicted in entry.evicted_examples),
            ]
            is_whole = all(
                unpack_tokens(example.tokens) and all(are_counts(*update[:3]) for update in example.updates)
                for example in examples
            )
            return is_whole and all(are_counts(entry.id, entry.time, (entry.priority or 0) / 100) for entry in entries)
        case Layer(sketches=sketches):
            return all(map(is_valid_sketch, sketches.values()))
    return True


def read_lines(file: BufferedIOBase, name: str) -> Iterator[Line]:
    """Raises, at the latest after the last line, unless the file is a whole backup."""
    decode = msgspec.json.Decoder(Line).decode
    count, is_ended = 0, False
    try:
        with gzip.GzipFile(fileobj=file) as packed:
            while raw := packed.readline(MAX_LINE_BYTES):
                line: Line = decode(raw)
                if isinstance(line, Header) and line.version > FORMAT:
                    raise NbfilterError(f"{name} is from a newer nbfilter (version {line.version}): upgrade this one")
                if is_ended or isinstance(line, Header) != (count == 0):
                    raise ValueError("lines are out of order")
                if not is_sound(line):
                    raise ValueError(f"line {count + 1} has an impossible value")
                is_ended = isinstance(line, End) and line.lines == count
                count += 1
                yield line
    except (OSError, EOFError, zlib.error, ValueError, RecursionError, msgspec.DecodeError) as error:
        problem = f"damaged or cut short ({error})" if count else "not an nbfilter backup, or it is damaged"
        raise NbfilterError(f"{name} is {problem}; nothing was changed") from None
    if not is_ended:
        raise NbfilterError(f"{name} is cut short or empty; nothing was changed")
