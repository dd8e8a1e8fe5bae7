"""The `datakiln` command. Private, but for its commands and flags."""
