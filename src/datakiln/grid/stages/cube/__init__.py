"""The cube stage, which writes one split's normalized array."""
