"""A file a job: its inputs, its options and its guards. Every interface derives from these, and runs only these.

The panels and `--help` read the declarations before numba is installed, so a job imports its method when it runs.
"""
