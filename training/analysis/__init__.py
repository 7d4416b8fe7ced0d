"""Analyses of trained agents. `runner.ANALYSES` lists them."""
