"""What `portable-kernels bench topopt` measures."""
