"""Arguments in, text out. A command's module is imported only when it is needed."""

import importlib
from typing import Any

import click

from nbfilter.errors import BadValue, ConfigError, NbfilterError, StoreUnavailable
from nbfilter.mail.normalization import printable

_MODULES = {
    "serve": ["serve", "bypass", "shadow", "token"],
    "demo": ["demo"],
    "learn": ["learn"],
    "score": ["score"],
    "find": ["find", "mark"],
    "explain": ["explain"],
    "journal": ["journal", "undo", "release", "drop", "erase", "rebuild"],
    "evaluate": ["eval", "tune"],
    "health": ["status", "doctor"],
    "summary": ["summary"],
    "backup": ["backup", "restore"],
    "settings": ["config"],
}
_COMMANDS = {command: module for module, commands in _MODULES.items() for command in commands}
# From sysexits.h. The unit does not restart after the first.
_EXIT_STATUSES: dict[type, int] = {BadValue: 2, ConfigError: 78, StoreUnavailable: 75}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = importlib.import_module(f"nbfilter.cli.{_COMMANDS[cmd_name]}")
        return next(each for each in vars(module).values() if isinstance(each, click.Command) and each.name == cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly
        except OSError as error:
            problem, status = f"{error.filename}: {error.strerror}" if error.filename else str(error), 1
        except NbfilterError as error:
            problem, status = (
                str(error),
                next((status for kind, status in _EXIT_STATUSES.items() if isinstance(error, kind)), 1),
            )
        click.echo(f"Error: {printable(problem)}", err=True)
        raise click.exceptions.Exit(status)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="nbfilter", message="nbfilter %(version)s")
def main() -> None:
    """A spam filter that learns from its users.

    \b
    Examples:
      nbfilter demo
      nbfilter learn --site /var/vmail
      nbfilter serve --milter 127.0.0.1:11332
      eval "$(_NBFILTER_COMPLETE=bash_source nbfilter)"    # completion; also zsh_source and fish_source
    """
