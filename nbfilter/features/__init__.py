"""From the text, links and headers of a message to its tokens."""
