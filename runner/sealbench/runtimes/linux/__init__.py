"""The Linux guests, `microvm` and `vm`: their kernels, images and agent."""
