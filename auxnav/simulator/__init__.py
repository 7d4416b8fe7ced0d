"""Scenes, navmesh queries, rendering and generated houses."""
