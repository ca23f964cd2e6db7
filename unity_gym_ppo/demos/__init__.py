"""Recordings of play: reading Unity's ``.demo`` files as transitions, and writing them."""
