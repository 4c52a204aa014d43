"""Predicting with a model, on the CPU or a GPU."""
