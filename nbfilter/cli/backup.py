"""Save the models and the journal, and bring them back."""

from collections import deque
from pathlib import Path

import click

from nbfilter.cli.options import Settings, run_on_store, with_settings
from nbfilter.errors import DamagedStore, NbfilterError
from nbfilter.store.backup import restore_backup, write_backup, write_dated_backup
from nbfilter.store.backup_file import read_lines
from nbfilter.store.budgets import agree_on_budgets
from nbfilter.store.embedded.server import private_redis
from nbfilter.store.opening import Store
from nbfilter.store.records import State


def _contents(state: State) -> str:
    totals = state.totals
    return f"{totals.spam} spam, {totals.ham} ham, {totals.vocabulary} tokens and {state.entries} journal entries"


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--keep", metavar="N", type=click.IntRange(1), default=14, help="In a folder, keep so many. Default: 14.")
@click.option("--force", is_flag=True, help="Write FILE even if the model seems to be lost.")
@with_settings
def backup(settings: Settings, file: Path, keep: int, force: bool) -> None:
    """Write the models and the journal to a file, or to a dated one in a folder.

    It is safe while the daemon runs. A backup of a model that has since been lost is never replaced or removed.
    The file holds words from mail, so keep it private.

    \b
    Examples:
      nbfilter backup /var/backups/nbfilter.gz
      nbfilter backup /var/backups/nbfilter --keep 30
    """
    if not file.parent.is_dir():
        raise NbfilterError(f"cannot write {file}: its folder does not exist")
    spared: list[Path] = []
    if file.is_dir():
        state, spared = run_on_store(settings.load(), lambda store: write_dated_backup(store, file, keep))
    else:
        state = run_on_store(settings.load(), lambda store: write_backup(store, file, force))
    click.echo(f"Saved {_contents(state)}.")
    for old in spared:
        click.echo(f"Kept {old} as well, since it holds more than the model does now.", err=True)


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--overwrite", "--yes", is_flag=True, help="Replace the model that is there.")
@with_settings
def restore(settings: Settings, file: Path, overwrite: bool) -> None:
    """Load a backup. A damaged file changes nothing.

    \b
    Example:
      nbfilter restore nbfilter.gz --redis redis://redis.example.org
    """
    config = settings.load()

    async def work(store: Store) -> State:
        await agree_on_budgets(store.redis, config)  # or a host with smaller ones might be the first to prune it
        return await restore_backup(store, file, overwrite)

    with private_redis(config) as private:
        try:
            if private:
                private.wait_until_ready()
        except DamagedStore as error:
            assert private is not None
            with file.open("rb") as opened:
                deque(read_lines(opened, str(file)), 0)
            click.echo(f"Warning: {error}. The files are now in {private.set_files_aside()}.", err=True)
            private.wait_until_ready()
        state = run_on_store(config, work)
    click.echo(f"Restored {_contents(state)}.")
