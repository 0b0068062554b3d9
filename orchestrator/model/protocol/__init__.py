"""What the controller exchanges with runners, deployers, filters and its clients.

A process of an earlier release may be at the other end, so tags and the encoded names of fields never change.
"""
