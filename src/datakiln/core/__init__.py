"""What the three kinds of dataset share. Nothing here is public."""
