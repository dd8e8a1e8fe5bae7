"""What `init`, `inspect` and the report say of records."""
