"""The database, durable files and migrations that every feature stores its data with."""

SCHEMA_VERSION = "0013"
"""The last of the migrations."""
