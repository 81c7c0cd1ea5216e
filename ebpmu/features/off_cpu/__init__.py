"""Samples the stacks in which threads were blocked or waited for a CPU, for `trace --off-cpu`."""
