"""What writes archives."""
