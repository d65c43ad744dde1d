"""Running a job in another process. The two sides talk through pipes, so no patient data touches the disk."""
