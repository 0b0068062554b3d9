"""Answers the core's questions about the inputs and outputs of finished work, by asking the nodes.

`checker` takes one question through the nodes in batches, and `tally` sums their answers up; `gone_temporaries` keeps a
deleted temporary output from counting as a changed input. `service` does this for a controller, and `lone_runner`
stands in for the local node when `plan` finds no controller.

What must hold: what could not be seen outdates nothing, and is reported; and every question gets an answer, since a job
may be waiting for it.
"""
