"""MRML nodes to and from the core types. Only this package knows RAS."""
