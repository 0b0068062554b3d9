"""Holds the core's state in memory: jobs, tasks, nodes, the indexes over them, and the outbox.

`World` ties the parts together. A part is changed by its own methods, and at most one other package may assign to it.
After every commit the store must hold the same records as memory does, which the test rig checks.
"""
