"""The steps by which `manifest/sheets.py` turns a file into a table.

`text` and `workbooks` turn bytes into lines. A worksheet becomes one line of CSV for each row, so every later step
treats both alike. `sections` picks the lines of one section, `headers` finds the separator and the header, `rows`
splits lines into cells, and `columns` matches the header with the names that the manifest uses.
"""
