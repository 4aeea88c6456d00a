"""What pages take in and give back."""

import re
from typing import Any, NamedTuple

from aiohttp import web

from nbfilter.errors import BadValue
from nbfilter.operations.periods import parse_time

Form = dict[str, str | bytes]
"""An uploaded file's content is bytes."""


class Page(NamedTuple):
    template: str
    values: dict[str, Any]
    status: int = 200


class Redirect(NamedTuple):
    place: str
    news: str = ""
    """Shown once, on that page."""


async def read_form(request: web.Request, most_bytes: int) -> Form:
    try:
        fields = await request.clone(client_max_size=most_bytes).post()
        return {
            name: value.file.read()
            if isinstance(value, web.FileField)
            else value
            if isinstance(value, str)
            else bytes(value)
            for name, value in fields.items()
        }
    except web.HTTPRequestEntityTooLarge:
        raise web.HTTPRequestEntityTooLarge(
            most_bytes, text=f"That is too large: the limit is {most_bytes >> 10:,} KB."
        ) from None
    except Exception:  # the library raises whatever a malformed body leads it to
        raise web.HTTPBadRequest(text="That form cannot be read.") from None


def text_in(form: Form, name: str) -> str:
    return value if isinstance(value := form.get(name), str) else ""


def own_page(place: str, otherwise: str = "/") -> str:
    """Never another site's, whoever made the link."""
    return place if re.fullmatch(r"/(?![/\\])[!-~]{0,4000}", place) else otherwise


def period_in(request: web.Request) -> tuple[float | None, float | None]:
    since, until = (request.query.get(name, "").strip() for name in ("since", "until"))
    return parse_time(since) if since else None, parse_time(until, is_end=True) if until else None


def numbers_in(text: str) -> list[int]:
    words = text.replace(",", " ").replace("#", " ").split()
    if not all(re.fullmatch(r"[0-9]{1,10}", word) for word in words):
        raise BadValue("write the numbers of reports, such as 12, 15")
    return list(map(int, words))
