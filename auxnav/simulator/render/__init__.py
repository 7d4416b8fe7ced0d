"""Renders RGB and depth images of scenes."""
