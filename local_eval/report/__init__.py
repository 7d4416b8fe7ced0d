"""Self-contained HTML reports of one evaluation, or of a comparison of runs."""
