"""What reads trajectories at training time."""
