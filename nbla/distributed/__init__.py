"""Data-parallel training. `communicators` is its face.

`channel` is the interface to a transport, and `mpi` the only module that knows one. A `group` makes its ranks
agree before anything travels, and `collectives` moves arrays through it in `buckets`. `overlap` does that
during a backward pass, `normalization` within a graph, and `job` starts and ends this process as a rank.
Arrays that are on GPUs travel through `gpus`.
"""
