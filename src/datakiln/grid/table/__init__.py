"""Sources in every format, as one kind of table that is read batch by batch."""
