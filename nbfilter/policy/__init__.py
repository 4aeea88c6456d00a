"""From a score to a verdict, an action and header edits, by thresholds and lists. No I/O."""
