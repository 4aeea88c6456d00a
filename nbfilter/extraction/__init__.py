"""From a MIME part to its text and links, at bounded cost. An extractor that fails costs only its own part."""
