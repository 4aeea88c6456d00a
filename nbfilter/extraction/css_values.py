"""Reduces CSS declarations to their effect on whether text is visible. An unsupported value leaves it visible."""

import functools
import re
from typing import Any

Color = tuple[float, ...]
"""Red, green, blue and alpha, from 0 to 1. Empty if unknown."""
Effects = dict[str, Any]
"""By property. `color` and `background-color` have a Color, `font-size` has pixels and a factor on the inherited size,
and `display` has `none`, `inline`, `inline_box`, `block` or None. Every other has whether its value can hide text,
or for those in SHOWING_PROPERTIES whether it can show text."""

OFFSET_PROPERTIES = ("left", "top", "margin-left", "margin-top", "text-indent", "translate")
SIZE_PROPERTIES = ("height", "width", "max-height", "max-width", "line-height")
MINIMUM_SIZE_PROPERTIES = ("min-height", "min-width", "padding-bottom")
SHOWING_PROPERTIES = frozenset(
    ["background-image", "absolute", "relative", "moves-into-view", *MINIMUM_SIZE_PROPERTIES]
)
DEFAULT_FONT_SIZE = (16.0, 0.0)

_MIN_BOX_PIXELS, _OFF_SCREEN_PIXELS, _MIN_OPACITY, _MIN_SCALE = 3, 999, 0.08, 0.15
_ALIASES = {"-webkit-text-fill-color": "color", "overflow-x": "overflow", "overflow-y": "overflow"}
_HIDING_VALUES = {
    "visibility": re.compile("hidden|collapse"),
    "content-visibility": re.compile("hidden"),
    "overflow": re.compile("hidden|clip|auto|scroll"),
    "clip": re.compile(r"rect\((?:[01](?:px)?[ ,]*){4}\)"),
    "clip-path": re.compile(r"inset\( ?(?:[5-9]\d|100)%|circle\( ?0(?:px|%)?[ )]"),
}
# With these, the colors alone do not tell whether text is visible.
_PAINT_PROPERTIES = ("background-image", "text-shadow", "background-clip", "-webkit-background-clip", "color-scheme")
_PLAIN_PAINT = re.compile("none|normal|border-box|padding-box|(?:only )?light")
_RESET = {"display": None, "visibility": False, "opacity": False, "font-size": DEFAULT_FONT_SIZE, "color": ()}
_DISPLAY = re.compile(
    r"(?P<none>none$)|(?P<inline>inline$|contents$)|(?P<inline_box>inline)|(?P<block>block|flex|grid|table|list-|flow)"
)

_PIXELS_PER_UNIT = {"": 1, "px": 1, "pt": 4 / 3, "pc": 16, "in": 96, "cm": 37.8, "mm": 3.78, "rem": 16, "em": 16}
_PIXELS_PER_UNIT |= {"ex": 8, "ch": 8, "vw": 8, "vh": 6, "%": 8}
_NUMBER = r"[+-]?(?:\d{1,9}(?:\.\d{1,20})?|\.\d{1,20})"
_DIMENSION = re.compile(rf"({_NUMBER})([a-z%]*)")
_SHORTHAND_FONT_SIZE = re.compile(rf"(?:[a-z-]+ |[1-9]00 )*?({_NUMBER}[a-z%]+|0)[ /]")
_FUNCTION = re.compile(r"(scale|translate|opacity)[xy]?\( ?([^(), ]*)")
_HEX_COLOR = re.compile("#[0-9a-f]{6}")


@functools.lru_cache(8192)
def get_effects(name: str, value: str) -> Effects:
    """Return the effects of the declaration `name: value`. The caller must not change them."""
    name, value = _ALIASES.get(name, name), value.lower()
    if value == "inherit":
        return {name: None}
    if name in ("color", "background-color"):
        return {name: _parse_color(value)}
    if name == "background":
        has_image = "url(" in value or "gradient(" in value
        return {"background-image": has_image, "background-color": _parse_color(value.replace("none", "#0000"))}
    if name == "font":
        return {"font-size": _parse_font_size(size[1] if (size := _SHORTHAND_FONT_SIZE.match(value)) else "")}
    if name == "font-size":
        return {name: _parse_font_size(value)}
    if name == "display":
        return {name: (kind := _DISPLAY.match(value)) and kind.lastgroup}
    if name in _PAINT_PROPERTIES and not _PLAIN_PAINT.match(value):
        return {"background-image": True}
    if name == "all" or (name.startswith("animation") and value != "none"):
        return _RESET
    return _get_geometry_effects(name, value)


def _get_geometry_effects(name: str, value: str) -> Effects:
    if name in _HIDING_VALUES:
        return {name: bool(_HIDING_VALUES[name].match(value))}
    if name == "position":
        return {"absolute": value in ("absolute", "fixed"), "relative": value == "relative"}
    if name in ("opacity", "scale", "zoom"):
        factor = _parse_factor(value)
        return {name: factor is not None and (0 < factor < _MIN_SCALE if name == "zoom" else factor < _MIN_OPACITY)}
    if name in ("transform", "filter"):
        return {key: flag for function in _FUNCTION.findall(value)[:4] for key, flag in get_effects(*function).items()}
    if name == "margin" and (sides := value.split()):
        left = sides[3] if len(sides) > 3 else sides[:2][-1]
        return get_effects("margin-top", sides[0]) | get_effects("margin-left", left)
    if name in OFFSET_PROPERTIES:
        offset = _parse_pixels(value) or 0
        effects = {name: not -_OFF_SCREEN_PIXELS < offset < 3 * _OFF_SCREEN_PIXELS}
        return effects | {"moves-into-view": True} if offset > _OFF_SCREEN_PIXELS / 2 else effects
    if name in SIZE_PROPERTIES:
        pixels = _parse_pixels(value)
        return {name: pixels is not None and 0 <= pixels < (0.01 if name == "line-height" else _MIN_BOX_PIXELS)}
    return {name: (_parse_pixels(value) or 0) > _MIN_BOX_PIXELS} if name in MINIMUM_SIZE_PROPERTIES else {}


def select_showing_effects(effects: Effects) -> Effects:
    """Return `effects` as they count where they may or may not apply: they can show text, but not hide it."""
    neutral = {"font-size": DEFAULT_FONT_SIZE, "color": (), "background-color": (), "display": None}
    return {
        name: neutral.get(name, value)
        for name, value in effects.items()
        if value != "none" and (value is not True or name in SHOWING_PROPERTIES)
    }


def _parse_font_size(value: str) -> tuple[float, float]:
    if value.endswith(("%", "em")) and (factor := _parse_factor(value)) is not None:
        return 0, factor
    pixels = _parse_pixels(value)
    # Ordinary sizes all count as the default, so that more elements have the same style.
    return DEFAULT_FONT_SIZE if pixels is None or pixels < 0 or 8 <= pixels <= 32 else (pixels, 0)


def _parse_pixels(value: str) -> float | None:
    if (dimension := _DIMENSION.fullmatch(value)) and dimension[2] in _PIXELS_PER_UNIT:
        return float(dimension[1]) * _PIXELS_PER_UNIT[dimension[2]]
    return None


def _parse_factor(value: str) -> float | None:
    if (dimension := _DIMENSION.fullmatch(value)) and dimension[2] in ("", "%", "em"):
        return abs(float(dimension[1])) / (100 if dimension[2] == "%" else 1)
    return None


def _parse_color(value: str) -> Color:
    if _HEX_COLOR.fullmatch(value):  # nearly all are, and the library takes twenty times as long
        return *(channel / 255 for channel in bytes.fromhex(value[1:])), 1
    from tinycss2 import color4  # slow to load, and plain mail has no use for it

    try:
        if len(value) < 50 and isinstance(color := color4.parse_color(value), color4.Color):
            return *(min(max(channel or 0, 0), 1) for channel in color.to("srgb").coordinates), color.alpha
    except (NotImplementedError, ValueError, ArithmeticError):
        pass
    return ()
