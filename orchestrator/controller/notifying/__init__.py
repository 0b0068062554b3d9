"""Delivers the notices that the core has saved.

Each channel has a task of its own, and sends in a thread, so a slow one delays nothing else. A notice is deleted only
after its channel has taken it, so a controller that is killed in between sends it again.
"""
