"""Gives a function's instructions with their weights by event. It reads no file."""
