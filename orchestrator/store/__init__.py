"""The SQLite database: tables, migrations and queries."""
