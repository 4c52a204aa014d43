"""Finding GPUs, compiling and launching kernels, graphs and memory."""
