"""Alembic migrations. A released one never changes: add the next, and raise SCHEMA_VERSION."""
