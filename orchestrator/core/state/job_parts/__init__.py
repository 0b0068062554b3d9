"""The owners of a job's record. Each of these classes alone assigns to one group of the fields of `JobRecord`.

Two fields are kept elsewhere: `counts` by `TaskGraph` or `QuarantinedJob`, and `licenses` by `LicenseCounts`.

The record is stored flat, as the first release wrote it, and anyone may read it. A method that changes it has it saved.
If a review could decide differently after the change, the method also has the job reviewed.
"""
