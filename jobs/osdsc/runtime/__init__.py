"""What every stage stands on: kernels, vector lanes, threads, timing and memory."""
