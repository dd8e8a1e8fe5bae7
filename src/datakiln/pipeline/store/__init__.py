"""The store: keys, entries, audits, publishing and cleaning."""
