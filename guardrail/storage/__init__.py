"""The log and the state of conversations, in SQLite or PostgreSQL."""
