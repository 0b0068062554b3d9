"""The `orchestrator` command. Slow imports are made inside the commands that need them."""
