"""Microsoft HPC Pack's XML, `job` arguments and REST properties, to and from manifests.

XML (`xml_files`), flags (`arguments`, `flags`) and properties (`properties`) all first become an `Element`, which is a
job, task or template in HPC Pack's own terms. `importing` and `templates` turn an element into a manifest, `submitting`
turns it into a command, and `exporting` turns a manifest into an element. One table, in `attributes`, maps the
attributes to fields for all of them. `states` and `task_ids` give HPC Pack's names for states, and its ids for tasks.

No setting is dropped in silence. An attribute that asks for something and that nothing has read gives a warning, and
`losses` finds what an export cannot say by importing it again.
"""
