"""The files that hold a training state: our zips and replay buffers, and checkpoints of mlagents-learn."""
