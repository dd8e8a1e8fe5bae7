"""The parts of a grid's plan. Stages read rows if the source is tables on one grid, and blocks in all other cases."""
