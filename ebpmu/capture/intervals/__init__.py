"""Packs the counts and waits of a recording, which has thousands of threads in each of its intervals."""
