"""Reward signals: each gives a reward for every transition, and has a value stream of its own."""
