"""Measures what counting costs the machine, and keeps the exporter within a budget."""
