"""Studies: several arms trained over several seeds, and their comparison."""
