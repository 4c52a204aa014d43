"""The CPU back end, compiled by Numba. It implements the protocols of `backends.interface`."""
