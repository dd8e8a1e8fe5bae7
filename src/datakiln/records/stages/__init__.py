"""The work of each stage: shards are decoded, one schema is found, and each split is written."""
