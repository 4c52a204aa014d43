"""The CPU's kernels for growing a tree."""
