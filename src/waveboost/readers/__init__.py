"""Data files, as columns."""
