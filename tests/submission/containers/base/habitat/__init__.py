"""A stub of habitat-lab, with only what an image needs to start. It has no simulator."""

from .core.challenge import Agent, Challenge

__all__ = ["Agent", "Challenge"]
