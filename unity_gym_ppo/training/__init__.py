"""What every algorithm trains with: the loop, the training state, experience, optimizers and ranks."""
