"""Self-play: ML-Agents' scheme in `ghosts`, and the league in `hook`."""
