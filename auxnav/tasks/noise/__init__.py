"""Sensor noise, and the random numbers that all noise models use."""
