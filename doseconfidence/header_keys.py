"""What our volumes say about themselves: keys of a NRRD header, and attributes of a node."""

FORMAT_KEY = "DoseConfidence_FormatVersion"
FORMAT_VERSION = "1"
COVERAGE_KEY = "DoseConfidence_Coverage"
"""The name of the file that says where this volume is known."""
COVERAGE_CHECKSUM_KEY = "DoseConfidence_CoverageCRC32"
CONTAINMENT_KEY = "DoseConfidence_Containment"
DELIVERY_KEY = "DoseConfidence_Delivery"
