"""Read the settings: flags override the environment, which overrides the file."""

import difflib
import os
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from ipaddress import ip_network
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import msgspec

from nbfilter.config.schema import Config, Override, Section
from nbfilter.config.values import Address, ListEntry
from nbfilter.errors import ConfigError

SYSTEM_FILE = Path("/etc/nbfilter/nbfilter.toml")
SYSTEM_STATE_DIR = Path("/var/lib/nbfilter")
PROXIES = ("smtp", "submission", "after_queue", "lmtp")
LISTENERS = ("milter", "spamc", "lmtp", "after_queue", "submission", "http", "smtp")


def load_config(file: str | None = None, flags: Mapping[str, object] | None = None) -> Config:
    """`flags` has dotted keys, such as `listen.smtp`."""
    path = config_file(file)
    tables = _read_file(path) if path else {}
    for key, value in {**_environment(), **(flags or {})}.items():
        section, _, name = key.rpartition(".")
        table = tables.setdefault(section, {}) if section else tables
        if isinstance(table, dict):
            table[name] = value
    config: Config = _convert(tables, Config, "")
    config.state_dir = os.path.abspath(os.path.expanduser(config.state_dir or _default_state_dir()))
    config.feedback.spool_dir = config.feedback.spool_dir or f"{config.state_dir}/spool"
    _read_lists(config, path.parent if path else Path())
    _check(config)
    return config


def config_file(given: str | None) -> Path | None:
    named = given or os.environ.get("NBFILTER_CONFIG")
    return Path(named) if named else SYSTEM_FILE if os.path.exists(SYSTEM_FILE) else None


def settings(section: type[Section] = Config, prefix: str = "") -> Iterator[tuple[str, msgspec.structs.FieldInfo]]:
    """Every setting, by its dotted key."""
    for field in msgspec.structs.fields(section):
        if _is_section(field.type):
            yield from settings(field.type, f"{field.name}.")
        else:
            yield prefix + field.name, field


def default_of(field: msgspec.structs.FieldInfo) -> object:
    return field.default_factory() if callable(field.default_factory) else field.default


def _is_section(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, Section)


def _read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8: save it in that encoding") from None


def _read_file(path: Path) -> dict[str, Any]:
    try:
        return _lower_keys(tomllib.loads(_read_text(path)))
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}") from None


def _lower_keys(table: dict[str, Any]) -> dict[str, Any]:
    lowered = {key.lower(): _lower_keys(value) if isinstance(value, dict) else value for key, value in table.items()}
    if len(lowered) < len(table):
        twice = next(key for key in table if key != key.lower() and sum(k.lower() == key.lower() for k in table) > 1)
        raise ConfigError(f"`{twice}` is set twice, in different letter case: remove one")
    return lowered


def _environment() -> dict[str, object]:
    found: dict[str, object] = {}
    if any(name.startswith("NBFILTER_") for name in os.environ):
        for key, field in settings():
            value = os.environ.get(f"NBFILTER_{key.replace('.', '_').upper()}")
            if value is not None:
                is_list = isinstance(default_of(field), list)
                found[key] = [item.strip() for item in value.split(",") if item.strip()] if is_list else value
    return found


def _convert(table: object, section: type[Section], prefix: str) -> Any:
    """Key by key, so that an error can name the key and say what it is for."""
    if not isinstance(table, dict):
        raise ConfigError(f"`{prefix[:-1]}` must be a table: write it as [{prefix[:-1]}], with its settings below")
    fields = {field.name: field for field in msgspec.structs.fields(section)} if table else {}
    values = {}
    for name, value in table.items():
        if name not in fields:
            raise ConfigError(f"unknown setting `{prefix}{name}`: {_suggestion(prefix, name)}")
        if _is_section(fields[name].type):
            values[name] = _convert(value, fields[name].type, f"{name}.")
        elif name == "overrides" and isinstance(value, dict):
            values[name] = {who: _convert(own, Override, f'policy.overrides."{who}".') for who, own in value.items()}
        else:
            values[name] = _convert_value(prefix + name, value, fields[name].type)
    return section(**values)


def _convert_value(key: str, value: object, kind: Any) -> object:
    choices = _choices(kind)
    if choices and isinstance(value, str):
        value = value.lower() if value.lower() in choices or not re.fullmatch(r"\d*\.?\d+", value) else float(value)
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        shown = "" if key.endswith(("password", "token", "url")) else f" = {value!r}"
        fix = f"; the choices are {', '.join(choices)}" if choices else ""
        if key.endswith("_above"):
            fix = "; write a probability such as 0.99"
        raise ConfigError(f"bad value for `{key}`{shown}: {error}{fix}") from None


def _choices(kind: object) -> list[str]:
    """The words that a setting of this type can be."""
    if get_origin(kind) is Literal:
        return list(get_args(kind))
    return [choice for part in get_args(kind) for choice in _choices(part)]


def _suggestion(prefix: str, name: str) -> str:
    keys = [key for key, _ in settings()]
    elsewhere = [key for key in keys if key.rpartition(".")[2] == name]
    close = elsewhere or difflib.get_close_matches(prefix + name, [*keys, *Config.__struct_fields__], 1, 0.7)
    return f"did you mean `{close[0]}`?" if close else "`nbfilter config reference` lists the settings"


def _default_state_dir() -> str:
    if os.geteuid() == 0 or os.access(SYSTEM_STATE_DIR, os.W_OK):
        return str(SYSTEM_STATE_DIR)
    return os.path.join(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "nbfilter")


def _read_lists(config: Config, folder: Path) -> None:
    def lines(name: str) -> list[str]:
        text = _read_text(folder / name) if name else ""
        return [entry for line in text.splitlines() if (entry := re.sub(r"(^|\s)#.*", "", line).strip())]

    config.policy.allow += lines(config.policy.allow_file)
    config.policy.block += lines(config.policy.block_file)
    for line in lines(config.feedback.aliases_file):
        names = line.replace(":", " ").split()
        if len(names) != 2 or "," in line:
            raise ConfigError(f"bad line in `feedback.aliases_file`, {line!r}: write one alias, then one user")
        config.feedback.aliases[names[0].lower()] = names[1]


def _check(config: Config) -> None:
    def each(key: str, values: list[str], parse: Callable[[str], object]) -> None:
        for value in values:
            try:
                parse(value)
            except ValueError as error:
                raise ConfigError(f"bad value for `{key}`, {value!r}: {error}") from None

    for section, names in (("listen", LISTENERS), ("next_hop", ("smtp", "submission", "lmtp"))):
        for name in names:
            value = getattr(getattr(config, section), name)
            each(f"{section}.{name}", [value] if value else [], Address.parse)
    each("listen.allow", config.listen.allow, lambda text: ip_network(text, strict=False))
    each("redis.sentinels", config.redis.sentinels, Address.parse)
    each("redis.cluster_nodes", config.redis.cluster_nodes, Address.parse)
    each("policy.allow", config.policy.allow, ListEntry.parse)
    each("policy.block", config.policy.block, ListEntry.parse)
    for who, own in config.policy.overrides.items():
        each(f'policy.overrides."{who}"', own.allow + own.block, ListEntry.parse)
    for name in ("never_reject", "exempt", "overrides"):
        each(f"policy.{name}", list(getattr(config.policy, name)), _recipient_or_domain)
    feedback, redis = config.feedback, config.redis
    each("feedback.spam_addresses", feedback.spam_addresses, _whole_address)
    each("feedback.ham_addresses", feedback.ham_addresses, _whole_address)
    if both := set(map(str.lower, feedback.spam_addresses)) & set(map(str.lower, feedback.ham_addresses)):
        raise ConfigError(f"{both.pop()} is in both `feedback.spam_addresses` and `feedback.ham_addresses`")
    if redis.url and not redis.url.startswith(("redis://", "rediss://", "unix://")):
        raise ConfigError("bad value for `redis.url`: start it with redis://, rediss:// or unix://")
    if (redis.cluster or redis.sentinels) and not redis.url:
        raise ConfigError("`redis.cluster` and `redis.sentinels` need `redis.url`")
    if redis.cluster and redis.sentinels:
        raise ConfigError("set `redis.cluster` or `redis.sentinels`, not both")
    if config.limits.in_flight_megabytes < config.limits.message_megabytes:
        raise ConfigError("`limits.in_flight_megabytes` must be at least `limits.message_megabytes`")
    _check_routes(config)


def _recipient_or_domain(text: str) -> None:
    if not re.fullmatch(r"(?:[^\s<>@*,;]*@)?[\w-]+(?:\.[\w-]+)*", text):
        raise ValueError("write one address, or one domain such as example.org")


def _whole_address(text: str) -> None:
    if not re.fullmatch(r"[^\s<>@]+@[^\s<>@]+", text):
        raise ValueError("write a whole address, such as spam@example.org")


def next_hop_of(config: Config, listener: str) -> str:
    return str(getattr(config.next_hop, listener, "") or config.next_hop.smtp)


def _check_routes(config: Config) -> None:
    listening = {Address.parse(text): name for name in LISTENERS if (text := getattr(config.listen, name))}
    for name in LISTENERS:
        if (text := getattr(config.listen, name)) and (other := listening[Address.parse(text)]) != name:
            raise ConfigError(f"`listen.{name}` and `listen.{other}` have the same address")
    for name in PROXIES:
        if getattr(config.listen, name):
            if not next_hop_of(config, name):
                raise ConfigError(f"`listen.{name}` needs somewhere to pass mail on: set `next_hop.smtp` or --next-hop")
            hop = Address.parse(next_hop_of(config, name))
            # One proxy may hand mail to the LMTP listener, which has a next hop of its own.
            if any(hop.reaches(own) for own, other in listening.items() if other != "lmtp" or name == "lmtp"):
                raise ConfigError(f"the next hop of `listen.{name}` is nbfilter itself, so mail would loop")
    if config.feedback.receipts and not config.next_hop.smtp:
        raise ConfigError("`feedback.receipts` needs an SMTP server to send them to: set `next_hop.smtp`")
