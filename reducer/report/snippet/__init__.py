"""Writes `snippet.py`: the short script that a maintainer would have written for the bug."""
