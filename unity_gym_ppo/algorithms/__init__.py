"""The training loop, experience storage, PPO, and saving and loading."""
