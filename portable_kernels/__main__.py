"""`python -m portable_kernels` is the `portable-kernels` command."""

from portable_kernels.cli.main import main

if __name__ == "__main__":
    main()
