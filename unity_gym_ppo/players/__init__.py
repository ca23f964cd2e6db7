"""Games as streams of reports: starting players, stepping them together, and playing given policies."""
