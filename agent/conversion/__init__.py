"""Conversion of habitat-baselines' and multiON's checkpoints to auxnav's."""
