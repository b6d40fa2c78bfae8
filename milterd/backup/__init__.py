"""Saving a whole site, restoring it, and moving it to another database."""
