"""Triangle meshes on the grid of cubes, and the shapes that can be made. No device is needed."""
