"""How a call that has been made before, or one like it, skips checking and planning.

- A bound call is found by the arrays' signature and the settings. It checks the addresses for
  overlaps and the memory for its size, allocates, and launches. All numbers that follow from the
  sizes are apart from it, in a `Geometry`.
- A trace gives the geometry for new sizes. When two calls differ only in sizes, checking and
  planning run once more with those as symbols (`planning/symbolic.py`). Each decision on a symbol
  becomes a guard, so sizes that pass the guards get exactly the plan that they would get afresh.
- A shortcut is a bound call on NumPy arrays or tensors, written out as one Python function. It is
  made when a call repeats, and again for all the sizes of its trace once those vary.

Each declines a call that it does not fit, and the next slower way takes it.
"""
