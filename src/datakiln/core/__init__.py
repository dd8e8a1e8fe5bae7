"""What the kinds share. Private."""
