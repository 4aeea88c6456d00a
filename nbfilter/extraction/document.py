"""What an extractor returns for one part."""

import msgspec


class Document(msgspec.Struct):
    visible_text: str = ""
    """Text that every mail client shows, with a line for each block."""
    client_text: str = ""
    """Text that only some mail clients show, such as Outlook's conditional comments."""
    hidden_text: str = ""
    """Text that styles hide."""
    auxiliary_text: str = ""
    """Text that is not part of the rendered page, such as the title and the `alt` text of images."""
    urls: list[str] = []
    """Link targets, clickable ones first."""


class BudgetExceeded(Exception):
    """Extraction would cost more than the message's remaining budget, whose name is the argument."""
