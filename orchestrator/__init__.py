"""A declarative batch orchestrator. Every module in this package is internal."""
