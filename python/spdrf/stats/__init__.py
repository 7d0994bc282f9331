"""Scores, selection, intervals, metrics and splits, in plain NumPy."""
