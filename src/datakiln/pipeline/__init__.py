"""From a config to published files: plans, keys, jobs and the store. Private."""
