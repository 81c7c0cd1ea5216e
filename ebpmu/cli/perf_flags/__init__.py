"""Takes perf's spelling of a flag where the meaning is ours, and otherwise names ours.

It is imported only for a call that our own parser has refused, so no call of ours can change its meaning.
"""
