"""Counts many tracepoints with programs of their own, in place of counters that each switch would read."""
