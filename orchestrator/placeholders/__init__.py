"""Turns `*`, `^` and `{{ }}` into text, so that a value can never become code."""
