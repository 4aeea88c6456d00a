"""Checks of what the settings point at, made before any worker depends on it."""

import contextlib
import os
from pathlib import Path

from nbfilter.config.loading import PROXIES, next_hop_of
from nbfilter.config.schema import Config
from nbfilter.daemon.listeners import server_tls
from nbfilter.errors import ConfigError
from nbfilter.features.parsing import MessageParser
from nbfilter.feedback.spool import Spool
from nbfilter.protocols.relay import NextHop
from nbfilter.scanning.aliases import PostfixAliases
from nbfilter.store.embedded.server import make_state_folder
from nbfilter.web.access import dashboard_token

_LOADS_ALL = b"From: a@b.example\nContent-Type: text/html\n\n<p style=color:red>\xff"


def check_files(config: Config) -> None:
    """Certificates and the dictionary."""
    server_tls(config.listen)
    for address in {next_hop_of(config, name) for name in PROXIES} - {""}:
        NextHop(address, config.next_hop)
    if config.redis.ca_file and not os.access(config.redis.ca_file, os.R_OK):
        raise ConfigError(f"cannot read `redis.ca_file`, {config.redis.ca_file}")
    PostfixAliases(config)
    MessageParser(config.model).read(_LOADS_ALL)  # so that no message waits for a library to load


def prepare_folders(config: Config) -> None:
    try:
        Path(config.state_dir).mkdir(0o700, parents=True, exist_ok=True)
        make_state_folder(Path(config.feedback.spool_dir))
        dashboard_token(config)
    except OSError as error:
        raise ConfigError(f"cannot write {error.filename}: {error.strerror}. Check `state_dir` and its owner") from None
    with contextlib.suppress(OSError):  # only root can
        Spool(config.feedback.spool_dir).create_overflow_directory()
