"""Reads a history: the folder of captures that `export --record` keeps."""
