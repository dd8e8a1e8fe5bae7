"""The fit stage, which works out the normalizer."""
