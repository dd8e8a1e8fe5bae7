"""What `datakiln inspect`, `datakiln init` and the report say about archives."""
