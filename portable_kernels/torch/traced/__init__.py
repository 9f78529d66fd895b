"""Norms of any class, which are recognised by what their `forward` computes.

`trace` runs a `forward`, and follows its tensors through the rules of `algebra`. `probe` decides
for `convert` whether a layer is a norm, and `module` then runs its calls. `known` has a trace for
each kind of call, so a layer keeps its own rules for dtypes, layouts and autocast.
"""
