"""The stages that turn a table into cubes and indexes."""
