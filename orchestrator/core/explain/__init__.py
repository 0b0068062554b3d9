"""Says why a job waits, and estimates when it will start.

`wait_reasons` gives the reason that is stored with each job at its review. `explain` answers a user's question in more
detail, from the results of the last scheduling pass. Each other module gives one part of that answer.
"""
