"""A message that the command line names: by its file, or by an id on record."""

import os
from itertools import islice

from nbfilter.cli.output import Skipped, warn_of_bugs
from nbfilter.config.schema import Config
from nbfilter.errors import NbfilterError
from nbfilter.features.parsing import ParsedMessage
from nbfilter.mailboxes.files import read_messages
from nbfilter.operations.search import describe_extent, find_by_id
from nbfilter.store.opening import Store
from nbfilter.store.scan_records import ScanRecord


async def named_message(store: Store, config: Config, name: str) -> ParsedMessage | ScanRecord:
    if name != "-" and not os.path.exists(name):
        return await named_record(store, config, name)
    found = list(islice(Skipped().readable(read_messages(name)), 2))
    if len(found) != 1:
        raise NbfilterError(f"{name} must hold exactly one message")
    warn_of_bugs(name, (message := config.reader().read(found[0].data)).bugs)
    return message


async def named_record(store: Store, config: Config, name: str) -> ScanRecord:
    if record := await find_by_id(store, name):
        return record
    extent = await describe_extent(store, config)
    raise NbfilterError(f"{name} is not a file, nor the id, queue id or Message-ID of a scan on record. {extent}")
