"""The options that every command takes, and the way from them to an open store."""

import contextlib
import functools
import gc
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import click

from nbfilter.config.loading import load_config
from nbfilter.config.schema import Config
from nbfilter.errors import BadValue, NbfilterError
from nbfilter.operations.periods import parse_time
from nbfilter.store.embedded.server import private_redis

if TYPE_CHECKING:
    from nbfilter.store.opening import Store

T = TypeVar("T")

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, an object a line.")
user_option = click.option("--user", metavar="NAME", help="With this user's own reports and thresholds.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Do it without asking.")


def period_options(command: Callable[..., None]) -> Callable[..., None]:
    def moment(text: str, is_end: bool = False) -> float:
        try:
            return parse_time(text, is_end=is_end)
        except BadValue as error:
            raise click.BadParameter(str(error)) from None

    until = click.option("--until", metavar="TIME", type=lambda text: moment(text, True), help="Up to this time.")
    since = click.option(
        "--since", metavar="TIME", type=moment, help="From this time: 2027-01-31T14:00, yesterday or 2h."
    )
    return since(until(command))


class ManyPaths(click.Command):
    """Lets an option take all the paths that a shell made of a pattern."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spelled_out: list[str] = []
        option = ""
        for word in args:
            if word.startswith("-") and word != "-":
                option = word
            elif option in ("--spam", "--ham", "--site") and spelled_out[-1] != option:
                spelled_out.append(option)
            spelled_out.append(word)
        return super().parse_args(ctx, spelled_out)


@dataclass
class Settings:
    file: str | None
    flags: dict[str, object]

    def load(self, more_flags: Mapping[str, object] | None = None) -> Config:
        flags = {**self.flags, **(more_flags or {})}
        return load_config(self.file, {key: value for key, value in flags.items() if value not in (None, ())})


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Passes `Settings` as the first argument."""

    @click.option("--authserv-id", metavar="NAME", multiple=True, help="Trust this verifier's Authentication-Results.")
    @click.option("--model", metavar="default|textbook", help="The classifier.")
    @click.option("--state-dir", metavar="DIR", type=click.Path(), help="Where the private Redis and the spool live.")
    @click.option("--redis", metavar="URL", help="A Redis to use in place of a private one.")
    @click.option("--config", metavar="FILE", type=click.Path(), help="Default: /etc/nbfilter/nbfilter.toml.")
    @functools.wraps(command)
    def wrapped(config: str | None, redis: str | None, state_dir: str | None, model: str | None, **rest: Any) -> None:
        flags = {"redis.url": redis, "state_dir": state_dir, "model": model, "authserv_ids": rest.pop("authserv_id")}
        command(Settings(config, flags), **rest)

    return wrapped


def run_on_store(config: Config, work: "Callable[[Store], Awaitable[T]]") -> T:
    gc.set_threshold(100_000)  # an import holds millions of lists, which each full collection would walk
    with private_redis(config) as private:
        # Imported while the private Redis starts.
        import asyncio

        from nbfilter.store.backup import finish_restore
        from nbfilter.store.data_loss import DataLossDetector
        from nbfilter.store.opening import open_store

        async def record_state(store: "Store") -> None:
            with contextlib.suppress(NbfilterError):
                await DataLossDetector(config).record_state(store.model)

        async def run() -> T:
            async with open_store(config, private) as store:
                store.redis.outlasts_restarts = private is not None
                await finish_restore(store, timeout=10)
                await record_state(store)  # before training can hide a loss
                result = await work(store)
                await record_state(store)
                return result

        if private:
            private.wait_until_ready()
        return asyncio.run(run())
