"""Every decision, with no clock, file, socket, process or SQL."""
