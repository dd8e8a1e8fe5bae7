"""The stages for a solver's runs: decode each, compare them all, and assemble each split."""
