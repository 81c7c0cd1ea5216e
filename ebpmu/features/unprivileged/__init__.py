"""Counts and samples a COMMAND without BPF, through perf events that it inherits."""
