"""Each result as nodes. A file here is named like its result's, and has a function named like each of its jobs."""
