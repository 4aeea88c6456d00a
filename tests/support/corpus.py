"""The public SpamAssassin corpus from `make corpus`, and a model in memory to train on it."""

import functools
import os
from pathlib import Path

from nbfilter.config.schema import Config
from nbfilter.evaluation.corpus import from_index
from nbfilter.evaluation.figures import figures
from nbfilter.evaluation.replay import Site
from nbfilter.extraction.content import extract_content
from nbfilter.features.parsing import MessageParser
from nbfilter.mail.mime import parse
from support.mail import crlf
from support.system import ROOT, missing

INDEX = ROOT / ".corpus" / "index"
READER = MessageParser("default", verifiers=os.environ.get("NBFILTER_AUTHSERV_IDS", "").replace(",", " ").split())
read = READER.read


@functools.cache
def load(index=INDEX):
    if not Path(index).exists():
        missing("the corpus: run `make corpus`")
    return list(from_index(Path(index), READER))


def on_the_wire(path):
    data = Path(path).read_bytes()
    data = crlf(data.partition(b"\n")[2] if data.startswith(b"From ") else data)
    return data if data.endswith(b"\r\n") else data + b"\r\n"


def shown_text(sample):
    return extract_content(parse(Path(sample.name).read_bytes())).visible_text


def of_class(samples, label):
    return [sample for sample in samples if sample.label == label]


async def trained(*commands):
    """Each is the mail of one `nbfilter learn` command."""
    site = Site(Config())
    for mail in commands:
        await site.import_mailbox(mail)
    return site


async def judge(site, samples):
    return [await site.judge(sample) for sample in samples]


async def measure(site, samples):
    return figures(await judge(site, samples))
