"""The algorithms behind SB3's API: what they share, and a folder for each."""
