"""What the modules that need Jinja share with those that do without it."""

# Among the names that a field is rendered with. No expression can spell them.
WRITE_LIST = "write a list"  # the function that `listfile` calls
PATH_MAP = "the path map"  # on a Windows node

LITERAL_BRACES = "to pass {{ to the command, write {{ '{{' }} or set templating: false on the task"
