"""`simulate`: replays a workload trace under one policy or several, and shows the waits as text, JSON or a page."""
