"""The core of the DoseConfidence extension. Slicer imports this file at every start, so it stays light."""

__version__ = "0.1.0"
