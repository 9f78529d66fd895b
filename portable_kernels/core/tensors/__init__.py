"""Operators on torch tensors: the custom op, eager calls, autograd, `vmap` and DTensors."""
