"""Fuses a norm with the SiLU, the modulation or the residual beside it in a block's `forward`.

`patterns` rewrites those statements into calls of the functions in `calls`, and `block` makes the
subclass that has the rewritten `forward`. `syntax` only reads the tree.
"""
