"""Reward signals: each pays a reward for every transition, and has a value stream of its own."""
