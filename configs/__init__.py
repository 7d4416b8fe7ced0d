"""The schemas of editions, recipes and studies, and the built-in YAML files."""
