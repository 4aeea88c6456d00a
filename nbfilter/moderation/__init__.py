"""Decides which label events reach the shared model: precedence, validation, reporters' records and undo."""
