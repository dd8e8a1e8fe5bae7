"""What training uses."""
