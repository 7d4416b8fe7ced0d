"""Evaluates an agent on a split, and writes its records, videos and reports."""
