"""A dose for a patient who has no plan yet. torch is imported only when the network runs."""
