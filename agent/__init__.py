"""Networks, preprocessing, checkpoints and the `habitat.Agent` classes."""
