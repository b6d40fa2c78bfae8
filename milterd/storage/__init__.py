"""The database, durable files and migrations that every feature stores its data with."""
