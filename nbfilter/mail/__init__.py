"""MIME, addresses, charsets, authentication results and header edits. No I/O."""
