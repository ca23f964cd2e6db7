"""Simulated scenes in NumPy, which stand in for Unity builds in-process and over the real protocol."""
