"""The stream of reports, its sources, and the fixed-row faces over it."""
