"""All that needs Slicer. The panels open before numba is installed, so they import the core only inside functions."""
