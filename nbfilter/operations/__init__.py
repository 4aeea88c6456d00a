"""What the command line and the dashboard both show: status, checks, search, explanations and summaries."""
