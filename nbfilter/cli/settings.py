"""Check the settings, and describe them."""

import json
from itertools import groupby
from typing import get_args

import click
from msgspec import Meta

from nbfilter.cli.options import Settings, with_settings
from nbfilter.config import loading


@click.group()
def config() -> None:
    """Check the settings, or list them all."""


@config.command()
@click.argument("file", required=False, type=click.Path())
@with_settings
def check(settings: Settings, file: str | None) -> None:
    """Read the settings as the daemon would, and name any that is wrong.

    \b
    Example:
      nbfilter config check --config new.toml
    """
    from nbfilter.daemon.preflight import check_files

    settings.file = file or settings.file
    check_files(settings.load())
    click.echo(f"{loading.config_file(settings.file) or 'With no file, the configuration'} is valid.")


@config.command()
@with_settings
def memory(settings: Settings) -> None:
    """Print the memory limit that these settings need, in bytes. The systemd unit sets MemoryMax to it."""
    from nbfilter.daemon.memory_limits import get_service_bytes

    click.echo(get_service_bytes(settings.load()))


@config.command()
def reference() -> None:
    """Print every setting with its default, as Markdown."""
    for section, members in groupby(loading.settings(), lambda setting: setting[0].rpartition(".")[0]):
        click.echo(
            f"### {f'`[{section}]`' if section else 'Top level'}\n\n| Setting | Default | Meaning |\n|---|---|---|"
        )
        for _, field in members:
            [meaning] = [
                each.description for each in get_args(field.type) if isinstance(each, Meta) and each.description
            ]
            click.echo(f"| `{field.name}` | `{json.dumps(loading.default_of(field))}` | {meaning} |")
        click.echo()
