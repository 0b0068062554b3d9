"""Submitting a job from the browser.

`page` shows the form, which is never reloaded: its script posts a `Form` to `routes`, and shows the report that comes
back. `checking` reads the form's manifest as `validate` would, with the sheets that `sheets` lets the user read, and
`preview` renders its first commands. The job itself goes to the controller as the API's `Submit`, with an
idempotency key, so that a form which is sent twice makes its jobs once.
"""
