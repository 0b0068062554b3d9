"""The owners of a job's record. Each field of `JobRecord` is assigned by one of these classes and by nothing else.

The record is stored flat, as the first release wrote it, and anyone may read it. A method that changes it has it saved.
If a review could decide differently after the change, the method also has the job reviewed.
"""
