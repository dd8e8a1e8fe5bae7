"""The scan stage, which finds the grid of a table's rows."""
