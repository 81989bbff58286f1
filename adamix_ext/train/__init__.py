"""Whole runs over adamix_ext.nn. They need the `train` extra."""
