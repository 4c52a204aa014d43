"""The GPU back end, compiled by NVRTC. It implements the protocols of `backends.interface`."""
