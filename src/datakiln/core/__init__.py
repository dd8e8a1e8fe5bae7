"""What the kinds of dataset share. Nothing here is public."""
