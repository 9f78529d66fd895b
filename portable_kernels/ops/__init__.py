"""The operators, a package for each family."""
