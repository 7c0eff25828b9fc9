"""The parts of `benchmarks/run.py`.

`ours_*` modules run in the project's environment, and `peer_*` modules in the peers'. `job` and
`worker` run in both, so they import only NumPy. Our side of a row goes first, and leaves its inputs
and results in files. A peer checks its own results against those before it is timed.
"""
