"""What needs torch. It stands apart, since the worker's client imports every module of `space`."""
