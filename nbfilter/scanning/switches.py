"""The two switches of a running daemon. Each is a file, so it works at once, and when Redis does not."""

import os
from pathlib import Path

from nbfilter.config.schema import Config


class Switch:
    def __init__(self, config: Config, name: str, is_forced: bool = False) -> None:
        self._file, self._is_forced = f"{config.state_dir}/{name}", is_forced

    @property
    def is_on(self) -> bool:
        return self._is_forced or os.access(self._file, os.F_OK)

    def turn(self, on: bool) -> None:
        if on:
            Path(self._file).parent.mkdir(0o700, parents=True, exist_ok=True)
            Path(self._file).touch()
        else:
            Path(self._file).unlink(missing_ok=True)


def bypass_switch(config: Config) -> Switch:
    """Passes mail unscored."""
    return Switch(config, "bypass")


def shadow_switch(config: Config) -> Switch:
    """Scores and records mail, but leaves its fate to another filter."""
    return Switch(config, "shadow", config.shadow)
