"""Looks at the files that a sub-task declares as its `inputs` and `outputs`.

`paths` says where they are. `inputs` fingerprints them, `outputs` says which are lacking, and `around_attempt` does
both for one attempt, as `checking` does later for finished work. All of this runs in a slot, as the job's owner, and on
the slot's `thread` for files, so that the slot still hears its orders when a file system hangs.

What must hold: no user's file is changed or deleted; a folder that cannot be read never passes for an empty one; and
what is reported has a size that depends on the manifest, not on the number of files.
"""
