"""The Redis that nbfilter runs for itself when it is given no URL."""
