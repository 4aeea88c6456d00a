"""From files and IMAP to labelled mail."""
