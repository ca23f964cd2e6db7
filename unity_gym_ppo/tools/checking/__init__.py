"""Whether a model is still good in a game, and if not, why."""
