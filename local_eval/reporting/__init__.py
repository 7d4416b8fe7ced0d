"""Statistics, number formats, tables and figures that evaluations, studies and analyses share."""
