"""`convert`, `revert` and `explain`, with a module for each kind of layer.

Such a module has `OWN`, the library's classes, and three functions:

- `replacement(layer, its class)` gives a class, a reason against it, or None for another kind;
- `adopt(layer, its class)` prepares the change of class;
- `release(layer)` undoes that, and gives the original class if there is one.
"""
