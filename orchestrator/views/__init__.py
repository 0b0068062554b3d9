"""The public JSON, read from the store with or without a controller."""
