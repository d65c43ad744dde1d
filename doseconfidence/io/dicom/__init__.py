"""DICOM and DICOM-RT. Importing this imports pydicom, so do it only once such a file is met."""
