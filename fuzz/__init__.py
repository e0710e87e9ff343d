"""Seeds for the fuzz targets; see docs/testing.md."""
