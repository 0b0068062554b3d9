"""Tracks which nodes exist, what state each is in, and what their runners report.

`inventory` derives the nodes from manifests and from machines that join, and `availability` works out their states.
`by_hand` takes them online or offline on command.
`sessions` handles a runner's hello, at which the controller and the runner square what each remembers, and then its
reports. A report may be repeated or late, and applying it twice changes nothing. Quarantined jobs and the recovery hold
are here too, since both consist in keeping runners' reports for later.
"""
