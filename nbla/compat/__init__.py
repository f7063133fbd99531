"""All that exists only because nnabla had it.

`aliases` is the table of second names. The other modules hold what has no counterpart in the rest of nbla.
"""
