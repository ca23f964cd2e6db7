"""MA-POCA: PPO for groups of agents."""
