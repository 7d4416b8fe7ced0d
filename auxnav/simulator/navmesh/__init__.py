"""Habitat's navigation meshes: the file format, the queries and the builder."""
