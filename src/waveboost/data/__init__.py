"""A Dataset's contents: its bins, its fields and its saved form."""
