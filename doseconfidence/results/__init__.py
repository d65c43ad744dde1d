"""Each job's result: its records, its files and its report. None names a file or a patient unless asked to."""
