"""Real Windows Python, under Wine, against a real controller on Linux. Only `make test-windows` runs these tests."""
