"""A stub of a module that habitat-lab imports in a remote evaluation."""
