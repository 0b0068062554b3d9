"""Replays a recorded workload through the real core, on a virtual clock."""
