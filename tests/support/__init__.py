"""What the tests share: sample data, stand-ins for GPUs and NCCL, and programs for other processes."""
