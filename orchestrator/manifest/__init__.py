"""Bytes to validated manifests: YAML, schemas and diagnostics."""
