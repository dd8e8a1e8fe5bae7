"""Guessing a config from what files hold: which are one product, which products belong together, and how."""
