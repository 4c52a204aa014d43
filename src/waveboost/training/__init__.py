"""A fit from start to end: its rounds, folds, checkpoints, continuation and refitting."""
