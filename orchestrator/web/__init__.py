"""The dashboard, the JSON API and the metrics.

`guard` decides whose request it is. A handler then reads through `Requests.read_as`, which runs in a thread and leaves
out what that user may not see. The API sends the answers of `views` as they are, and pages render them with templates
that escape everything. A page changes things only through the API's public commands, so no route may open the store
or reach the core by another way.
"""
