"""The `portable-kernels` command, a module for each subcommand."""
