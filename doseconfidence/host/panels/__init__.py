"""What the three modules share inside Slicer. Slicer imports this at every start, before numba may be installed."""
