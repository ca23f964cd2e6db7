"""ML-Agents' networks, and the SB3 policy that holds them."""
