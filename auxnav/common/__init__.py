"""Error types and file, thread and signal utilities. This package imports no other part of auxnav."""
