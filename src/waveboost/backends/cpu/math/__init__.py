"""Arithmetic for CPU kernels that gives the same bits as the GPU's."""
