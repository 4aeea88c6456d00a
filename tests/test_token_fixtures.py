"""Small messages beside their tokens, so that no change of tokens passes unnoticed.

After a change that is meant: raise `tokenizer.VERSION`, run `python -m test_token_fixtures`, and read the difference.
The identities must stay as they are.
"""

from pathlib import Path

import pytest

from nbfilter.features.parsing import MessageParser

MESSAGES = sorted(Path(__file__).with_name("tokens").glob("*.eml"))


def listing(path):
    reading = MessageParser("default", verifiers=["mx"]).read(path.read_bytes())
    lines = [f"identity {reading.identity}", f"tokenizer {reading.tokenizer}"]
    lines += [f"{name} {b' '.join(sorted(tokens)).decode()}" for name, tokens in reading.tokens._asdict().items()]
    lines += [f"passage {' '.join(str(len(block)) for block in passage)}" for passage in reading.passages]
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize("path", MESSAGES, ids=lambda path: path.stem)
def test_tokens_are_as_recorded(path):
    assert listing(path) == path.with_suffix(".txt").read_text("utf-8")


if __name__ == "__main__":
    for each in MESSAGES:
        each.with_suffix(".txt").write_text(listing(each), "utf-8")
