"""Matrix-free finite element products, on any mesh and on a grid of cubes."""
