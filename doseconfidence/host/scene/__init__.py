"""MRML nodes to and from the core types."""

from typing import Any

Node = Any
"""A wrapped VTK or MRML object; these have no type stubs."""
