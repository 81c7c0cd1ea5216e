"""Keeps a history: it saves each interval of an exporter to a folder of captures."""
