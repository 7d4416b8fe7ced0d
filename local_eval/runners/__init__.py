"""Adapters that run each type of agent in the episode loop."""
