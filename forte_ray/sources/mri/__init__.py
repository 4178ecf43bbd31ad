"""DICOM series and NIfTI files, as rows of slices."""
