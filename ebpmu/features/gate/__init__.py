"""Compares the totals of two sets of runs, and fails a rise beyond both a limit and the noise."""
