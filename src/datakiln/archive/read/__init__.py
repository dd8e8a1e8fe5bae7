"""What reads archives at training time."""
