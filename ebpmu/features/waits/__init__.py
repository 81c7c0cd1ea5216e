"""Measures how long tasks are blocked and wait for a CPU, and who holds the CPU meanwhile."""
