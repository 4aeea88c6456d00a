"""From a message to a verdict: weights, policy, and the record of scans."""
