"""Parses style attributes and style sheets into the effects that decide whether text is visible."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from turbohtml.cssom import StyleDeclaration, StyleSheet

from nbfilter.extraction.css_values import Effects, get_effects, select_showing_effects

Block = tuple[Effects, Effects]
"""The effects of the normal declarations, and of the `!important` ones."""

_MAX_VALUE_LENGTH, _MAX_SELECTOR_LENGTH = 200, 200
_COMMON_IRRELEVANT_PREFIXES = ("border", "font-f", "font-w", "mso-", "text-a", "text-d", "vertical", "--")

_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)|<!--|-->", re.DOTALL)
_GROUPING_RULE = re.compile(
    r"@((?:media|supports|layer|container)\b[^{};@]*+)\{((?>(?:[^{}]*+\{[^{}]*+\})*))\s*+\}?", re.IGNORECASE
)
_GENERATED_TEXT = re.compile(r"""content\s*+:\s*+["']([^"']++)""")
_EVERY_SCREEN = re.compile(
    r"media(?: (?:only|all|screen|and|\( ?(?:min-width ?: ?[12]?\d?\d|max-width ?: ?\d{4,})px ?\)))*"
)
_SIMPLE_SELECTOR = re.compile(r"[.#]?[\w-]++|\[[\w-]++(?:=[\w-]++)?\]")
_COMPOUND = re.compile(r"([^\s>]++)\s*+(>?)")
# Pseudo-classes, sibling combinators, escapes, and attribute selectors other than for presence or equality.
_UNSUPPORTED_SELECTOR = re.compile(
    r"\[(?![\w-]++(?:=[\w-]++)?\])[^\]]*+\]?|::?[\w-]*+(?:\([^)]*+\)?)?|(?<![^\s>,])[^\s>,+~]*+\s*+[+~](?!=)|\\.?"
)


class Rule(NamedTuple):
    """One compound of a selector. `a > b` gives two rules, and the second needs the first to match the parent."""

    specificity: tuple[int, int, int]
    simple_selectors: tuple[str, ...]
    """Such as `td`, `.note`, `#top` or `[a=b]`. The element must match all."""
    required_prefix: str
    """The start of the selector, up to this compound, which the element's ancestors must have matched."""
    prefix: str
    """The same with this compound and the next combinator, for the element's descendants. Empty for the last."""
    block: Block


def parse_style_attribute(text: str) -> Block:
    return _reduce_declarations(StyleDeclaration.parse(text))


def _reduce_declarations(declarations: StyleDeclaration) -> Block:
    block: Block = {}, {}
    for name in declarations:
        if not name.startswith(_COMMON_IRRELEVANT_PREFIXES):
            block[declarations.important(name)].update(get_effects(name[:30], declarations[name][:_MAX_VALUE_LENGTH]))
    return block


def parse_rules(sheet: str, with_conditional: bool) -> list[Rule]:
    """Return the rules of `sheet` in order. A conditional one, such as for phones, can show text but not hide it."""
    pieces = _GROUPING_RULE.split(_COMMENT.sub(" ", sheet))
    rules = list(_iter_rules(pieces[0], False))
    for condition, grouped, following in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        is_conditional = not _EVERY_SCREEN.fullmatch(condition := " ".join(condition.lower().split()))
        if not is_conditional or (with_conditional and condition != "media print"):
            rules += _iter_rules(grouped, is_conditional)
        rules += _iter_rules(following, False)
    return rules


def _iter_rules(sheet: str, is_conditional: bool) -> Iterator[Rule]:
    for rule in StyleSheet(sheet).rules if "{" in sheet else ():
        if not any(block := _reduce_declarations(rule.style)):
            continue
        unquoted = rule.selector_text.replace('"', "").replace("'", "")
        selectors, unsupported_count = _UNSUPPORTED_SELECTOR.subn("*", unquoted)
        if is_conditional or unsupported_count or max(map(len, selectors.split(","))) > _MAX_SELECTOR_LENGTH:
            block = select_showing_effects(block[0]), select_showing_effects(block[1])
        for selector in selectors.split(",") if any(block) else ():
            yield from _split_selector(selector, block)


def _split_selector(selector: str, block: Block) -> Iterator[Rule]:
    compounds = _COMPOUND.findall(selector[:_MAX_SELECTOR_LENGTH])
    specificity, prefix = (selector.count("#"), selector.count(".") + selector.count("["), len(compounds)), ""
    for index, (compound, combinator) in enumerate(compounds, 1):
        keys = tuple(key if key[0] in ".#" else key.lower() for key in _SIMPLE_SELECTOR.findall(compound))
        if index == len(compounds):
            yield Rule(specificity, keys, prefix, "", block)
        else:
            yield Rule(specificity, keys, prefix, prefix := f"{prefix}{compound}{combinator or ' '}", ({}, {}))


def find_generated_text(sheet: str) -> list[str]:
    """Return the strings that `content` declarations write into the page."""
    return _GENERATED_TEXT.findall(sheet)
