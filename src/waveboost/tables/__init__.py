"""The user's arrays and data frames, as columns of numbers."""
