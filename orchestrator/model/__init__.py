"""Plain data that every other layer shares: specs, states, records and messages."""
