"""What the two networks share: layers, the training loop and the stored form of weights. All of it needs torch."""
