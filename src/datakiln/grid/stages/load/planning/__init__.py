"""From a source's settings and what its files hold, to the jobs that load it. No map is decoded here."""
