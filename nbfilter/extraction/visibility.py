"""Removes the text that CSS hides from a parsed page. Nothing is laid out."""

import functools
import re
from collections import defaultdict
from operator import attrgetter, itemgetter
from typing import NamedTuple

from turbohtml import Doctype, Document, Element, Text

from nbfilter.extraction import css
from nbfilter.extraction.css import Rule
from nbfilter.extraction.css_values import MINIMUM_SIZE_PROPERTIES, OFFSET_PROPERTIES, SIZE_PROPERTIES, Color, Effects
from nbfilter.extraction.document import BudgetExceeded

_BLOCK_TAG_NAMES = """address article aside blockquote body br button caption center dd details dialog dir div dl dt
    fieldset figcaption figure footer form h1 h2 h3 h4 h5 h6 header hr html img legend li main marquee menu nav ol
    option p pre section summary table tbody td text textarea tfoot th thead tr ul xmp"""
BLOCK_TAGS = frozenset(_BLOCK_TAG_NAMES.split())
"""A reader sees no gap at any other tag, so spam splits its words with those."""

# The budget for one message, in characters of CSS parsed. Other work is charged at about the same cost.
MAX_STYLE_COST = 160_000
_COST_PER_STYLE, _COST_PER_RULE, _COST_PER_ATTRIBUTE_NAME = 50, 6, 2000
_MAX_CACHED_SHEET_LENGTH, _MAX_CACHED_STYLE_LENGTH = 10_000, 1000

_MIN_FONT_PIXELS, _MIN_CONTRAST = 3, 0.09
_PREHEADER_WORDS = 20  # so little hidden text is not worth a second pass, with the rules for phones
# These are as large as their content, whatever their declared size.
_TABLE_TAGS = frozenset(("html", "body", "table", "thead", "tbody", "tfoot", "tr", "td", "th"))
_DEFAULT_STYLES = {"a": "color:#0000ee;"} | dict.fromkeys(
    ("button", "textarea", "select"), "color:#000000;background:#eeeeee;font-size:13px;"
)
_HIDDEN_BY_ATTRIBUTES = "[hidden],[popover],dialog:not([open]),svg [display=none]"
_PAINTED_BY_ATTRIBUTES = "[bgcolor],[background],font[color],font[size],body[text]"
_BARE_HEX_COLOR = re.compile("[0-9a-fA-F]{6}")


class ComputedStyle(NamedTuple):
    """What an element passes on to its descendants."""

    is_removed: bool = False
    is_invisible: bool = False
    is_out_of_view: bool = False
    font_pixels: float = 16
    color: Color = (0, 0, 0, 1)
    background: Color = (1, 1, 1, 1)


class _Context:
    """A computed style, and the selector prefixes that an element and its ancestors match. Many elements share one."""

    __slots__ = ("hides_text", "prefixes", "style", "transitions")

    def __init__(self, style: ComputedStyle, prefixes: frozenset[str]) -> None:
        self.style, self.prefixes = style, prefixes
        is_hidden = style.is_removed or style.is_invisible or style.is_out_of_view
        is_camouflaged = bool(style.background) and _lacks_contrast(style.color, style.background)
        self.hides_text = is_hidden or is_camouflaged or style.font_pixels < _MIN_FONT_PIXELS
        self.transitions: dict[tuple[str | None, ...], tuple[_Context, str]] = {}
        """By a child's tag and attributes: its context, and a new tag if CSS changes it to or from a block."""


class StyleResolver:
    """For the pages of one message, which share its budget. Past the budget, all text counts as visible."""

    def __init__(self) -> None:
        self.is_over_budget = False
        self._remaining_cost = MAX_STYLE_COST

    def remove_hidden_text(self, page: Document, sheets: list[str]) -> str:
        """Blank the text of `page` that its attributes and the style `sheets` hide, and return that text."""
        try:
            for with_conditional in (False, True):
                self._index_rules(sheets, with_conditional)
                hidden_nodes, new_tags = self._apply_styles(page)
                hidden_text = " ".join([node.data for node in hidden_nodes])
                if len(hidden_text.split(None, _PREHEADER_WORDS)) <= _PREHEADER_WORDS or "@" not in "".join(sheets):
                    break
        except BudgetExceeded:
            self.is_over_budget = True
            return ""
        for node in hidden_nodes:
            node.data = " " if node.data.isspace() else ""
        for element, tag in new_tags:
            element.tag = tag
        return hidden_text

    def _charge(self, cost: int) -> None:
        self._remaining_cost -= cost
        if self._remaining_cost < 0:
            raise BudgetExceeded("styles")

    def _index_rules(self, sheets: list[str], with_conditional: bool) -> None:
        rules: list[Rule] = []
        for sheet in sheets:
            self._charge(len(sheet) // 4 + _COST_PER_STYLE * (sheet.count("{") + sheet.count("(") + 1))
            self._charge(_COST_PER_RULE * (sheet.count(",") + sheet.count(">") + len(sheet.split())))
            parse_rules = _parse_cached_rules if len(sheet) < _MAX_CACHED_SHEET_LENGTH else css.parse_rules
            rules += parse_rules(sheet, with_conditional)
        self._rules: defaultdict[str, list[tuple[int, Rule]]] = defaultdict(list)
        for rank, rule in enumerate(sorted(rules, key=attrgetter("specificity"))):
            self._rules[min(rule.simple_selectors, default="")].append((rank, rule))
        self._selectors = {selector for rule in rules for selector in rule.simple_selectors}

    def _apply_styles(self, page: Document) -> tuple[list[Text], list[tuple[Element, str]]]:
        """Return the hidden text, and the elements that need another tag."""
        attribute_styles = {element: _convert_attributes(element) for element in page.select(_PAINTED_BY_ATTRIBUTES)}
        attribute_styles |= dict.fromkeys(page.select(_HIDDEN_BY_ATTRIBUTES), "display:none;")
        attribute_selectors = self._match_attribute_selectors(page)
        self._is_quirks_mode = not any(isinstance(node, Doctype) for node in page)
        self._contexts: dict[tuple[ComputedStyle, frozenset[str]], _Context] = {}
        root_context, contexts = _Context(ComputedStyle(), frozenset([""])), dict[object, _Context]()
        hiding_elements, new_tags = [], []
        for element in page.iter_elements():
            parent, get_attribute = contexts.get(element.parent, root_context), element.attr
            key = (
                element.tag,
                get_attribute("class") if self._rules else None,
                attribute_selectors.get(element, ""),
                attribute_styles.get(element, ""),
                get_attribute("style"),
            )
            if (transition := parent.transitions.get(key)) is None:
                transition = parent.transitions[key] = self._resolve(parent, *key)
            context, new_tag = transition
            contexts[element] = context
            if context.hides_text:
                hiding_elements.append(element)
            elif new_tag:
                new_tags.append((element, new_tag))
        return [node for element in hiding_elements for node in element if isinstance(node, Text)], new_tags

    def _match_attribute_selectors(self, page: Document) -> dict[Element, str]:
        """Return the id and attribute selectors of the rules that each element matches, separated by spaces."""
        names = {
            "id" if key[0] == "#" else key.strip("[]").partition("=")[0] for key in self._selectors if key[0] in "#["
        }
        matches: dict[Element, str] = {}
        for name in names:
            self._charge(_COST_PER_ATTRIBUTE_NAME)
            for element in page.find_all(attrs={name: True}):
                value = (element.attr(name) or "")[:200]
                self._charge(1)
                for selector in self._selectors.intersection(
                    [f"[{name}]", f"[{name}={value.lower()}]", f"#{value}" * (name == "id")]
                ):
                    matches[element] = f"{matches.get(element, '')} {selector}"
        return matches

    def _match_rules(self, parent: _Context, selectors: set[str]) -> list[Rule]:
        """Return the rules for a child of `parent` that matches the simple `selectors`, weakest first."""
        candidates = [ranked for selector in selectors & self._rules.keys() for ranked in self._rules[selector]]
        self._charge(len(candidates) + len(parent.prefixes) // 4)
        return [
            rule
            for _, rule in sorted(candidates, key=itemgetter(0))
            if rule.required_prefix in parent.prefixes and selectors.issuperset(rule.simple_selectors)
        ]

    def _resolve(
        self, parent: _Context, tag: str, classes: str | None, other_selectors: str, default: str, inline: str | None
    ) -> tuple[_Context, str]:
        """Return the transition for a child of `parent`. `default` is the style that its other attributes imply."""
        classes, inline = classes or "", inline or ""
        self._charge(_COST_PER_STYLE * (inline.count("(") + 1) + (len(classes) + len(inline)) // 4)
        default += _DEFAULT_STYLES.get(tag, "")
        if tag == "table" and self._is_quirks_mode:  # there, a table does not inherit its font
            default += "font-size:medium"
        blocks, prefixes = [_parse_cached_style(default)] if default else [], parent.prefixes
        if self._rules:
            rules = self._match_rules(parent, {"", tag, *other_selectors.split(), *map(".".__add__, classes.split())})
            blocks += [rule.block for rule in rules]
            inherited = [prefix for prefix in prefixes if not prefix.endswith(">")]
            prefixes = frozenset(inherited + [rule.prefix for rule in rules])
        if inline:
            parse_style = _parse_cached_style if len(inline) < _MAX_CACHED_STYLE_LENGTH else css.parse_style_attribute
            blocks.append(parse_style(inline))
        effects: Effects = {}
        for is_important in (False, True):
            for block in blocks:
                effects |= block[is_important]
        style, new_tag = _compute_style(parent.style, tag, effects) if effects else (parent.style, "")
        if style == parent.style and prefixes == parent.prefixes:
            return parent, new_tag
        if (context := self._contexts.get(key := (style, prefixes))) is None:
            context = self._contexts[key] = _Context(*key)
        return context, new_tag


# Most pages come from a few templates.
_parse_cached_rules = functools.lru_cache(32)(css.parse_rules)
_parse_cached_style = functools.lru_cache(4096)(css.parse_style_attribute)


def _compute_style(parent: ComputedStyle, tag: str, effects: Effects) -> tuple[ComputedStyle, str]:
    """Return the style of a `tag` element with `effects`, and its new tag if any."""
    is_removed, is_invisible, is_out_of_view, font_pixels, color, background = parent
    display, is_block = effects.get("display"), tag in BLOCK_TAGS
    has_box = effects.get("absolute") or display in ("block", "inline_box") or (is_block and display != "inline")
    if True in effects.values():
        flags = {name for name, value in effects.items() if value is True}
        is_removed |= _is_erased(flags, has_box)
        is_out_of_view &= flags.isdisjoint(("absolute", "moves-into-view"))
        is_out_of_view |= _is_out_of_view(flags, has_box, tag in _TABLE_TAGS and display != "block")
    if (visibility := effects.get("visibility")) is not None:
        is_invisible = visibility
    if font_size := effects.get("font-size"):
        font_pixels = min(font_size[0] + font_size[1] * font_pixels, 1000)
    if (declared_color := effects.get("color")) is not None:
        color = declared_color
    if effects.get("background-image"):
        background = ()
    elif (paint := effects.get("background-color")) is not None and not _lacks_contrast(paint, background):
        # The background of an inline element is not painted behind the blocks inside it.
        background = paint if has_box and paint and paint[3] == 1 else ()
    style = ComputedStyle(is_removed or display == "none", is_invisible, is_out_of_view, font_pixels, color, background)
    return (
        style,
        "" if has_box == is_block or display == "inline_box" or tag == "html" else "div" if has_box else "span",
    )


def _is_erased(flags: set[str], has_box: bool) -> bool:
    is_box_erased = has_box and not flags.isdisjoint(("scale", "content-visibility"))
    return is_box_erased or not flags.isdisjoint(("opacity", "zoom", "clip-path")) or flags >= {"clip", "absolute"}


def _is_out_of_view(flags: set[str], has_box: bool, fits_content: bool) -> bool:
    is_positioned = not flags.isdisjoint(("absolute", "relative"))
    is_moved = not flags.isdisjoint(OFFSET_PROPERTIES[0 if is_positioned else 2 : None if has_box else 3])
    is_collapsed = not flags.isdisjoint(SIZE_PROPERTIES) and flags.isdisjoint(MINIMUM_SIZE_PROPERTIES)
    return is_moved or (is_collapsed and has_box and not fits_content and "overflow" in flags)


def _lacks_contrast(color: Color, background: Color) -> bool:
    if not color or not background:
        return bool(color) and not color[3]
    red, green, blue, alpha = color
    return max(abs(red - background[0]), abs(green - background[1]), abs(blue - background[2])) * alpha < _MIN_CONTRAST


def _convert_attributes(element: Element) -> str:
    """Return the style that the presentational attributes of `element` imply."""
    tag, style = element.tag, ""
    if tag in _TABLE_TAGS and (color := element.attr("bgcolor")):
        style += f"background-color:{_convert_color(color)};"
    if tag in _TABLE_TAGS and element.attr("background"):
        style += "background-image:url();"
    if tag in ("font", "body") and (color := element.attr("color" if tag == "font" else "text")):
        style += f"color:{_convert_color(color)};"
    if tag == "font" and element.attr("size"):
        style += "font-size:medium;"
    return style


def _convert_color(value: str) -> str:
    """In an attribute, `#` is optional."""
    value = value[:30].strip()
    return f"#{value}" if _BARE_HEX_COLOR.fullmatch(value) else value if value.lstrip("#").isalnum() else "unknown"
