"""The kernel benchmark. `scripts/bench kernels` runs it."""
