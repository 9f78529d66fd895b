// The vectors of the finest level, or of one of octants, as the grid kernels of cl/fem reach them.
// x is zero where it is fixed.

#define PLANAR 1

typedef struct {
  int3 size;  // in elements
  Epilogue epilogue;
  const __global float* scale;
  index pitch;
} Grid;

#define GRID_PARAMETERS EPILOGUE_ARRAYS, UNALIASED_INPUT(scale), index pitch, int kind, float omega
#define GRID_OF(size) {size, EPILOGUE(kind), START(scale, const float), pitch}

INLINE index unknown_at(const Grid* grid, int x, int place, int c) {
  return x * ((index)(grid->size.y + 1) * (grid->size.z + 1)) + (place + c * grid->pitch);
}

INLINE const __global float* scale_at(const Grid* grid, int3 at) {
  return grid->scale + (at.x * ((index)grid->size.y * grid->size.z) + (at.y * grid->size.z + at.z));
}

INLINE float read_scale(const Grid* grid, int3 at) { return *scale_at(grid, at); }

#if VECTOR == 1
typedef index PlaneOffset;
typedef float Fetched;

INLINE PlaneOffset plane_offset(const Grid* grid, int y, int z, int c) {
  return unknown_at(grid, 0, y * (grid->size.z + 1) + z, c);
}

INLINE Fetched fetch(const Grid* grid, int x, PlaneOffset in_plane) {
  return grid->epilogue.x[unknown_at(grid, x, 0, 0) + in_plane];
}

INLINE float unknown_of(Fetched fetched) { return fetched; }

INLINE Pending begin_write(const Grid* grid, int x, PlaneOffset in_plane) {
  return pending_at(&grid->epilogue, unknown_at(grid, x, 0, 0) + in_plane);
}

INLINE void end_write(const Grid* grid, int x, PlaneOffset in_plane, Pending pending, float force,
                      bool wanted) {
  const float result = apply_epilogue(&grid->epilogue, pending, force);
  if (wanted) grid->epilogue.y[unknown_at(grid, x, 0, 0) + in_plane] = result;
}

INLINE void prefetch_plane(const Grid* grid, int x, PlaneOffset in_plane, int3 cube) {
  prefetch_line(grid->epilogue.x + (unknown_at(grid, x, 0, 0) + in_plane));
  UP_TO(m, MODULI) prefetch_line(scale_at(grid, MODULUS_AT(m, cube, grid->size.x)));
  if (grid->epilogue.kind == PRODUCT) return;
  prefetch_line(grid->epilogue.b + (unknown_at(grid, cube.x, 0, 0) + in_plane));
  prefetch_line(grid->epilogue.weights + (unknown_at(grid, cube.x, 0, 0) + in_plane));
}
#else
INLINE pack read_scales(const Grid* grid, int3 at) { return LOAD_PACK(scale_at(grid, at)); }

INLINE void read_nodes(const Grid* grid, int x, int place, int live, pack* u) {
  EACH_AXIS(c) u[c] = LOAD_PACK(grid->epilogue.x + unknown_at(grid, x, place, c));
}

INLINE void write_nodes(const Grid* grid, int x, int place, int live, const pack* force) {
  EACH_AXIS(c) {
    const index i = unknown_at(grid, x, place, c);
    const pack result = apply_epilogue(&grid->epilogue, pending_at(&grid->epilogue, i), force[c]);
    if (live == VECTOR) {
      STORE_PACK(result, grid->epilogue.y + i);
    } else {
      const PackParts parts = {result};
      for (int k = 0; k < live; k++) grid->epilogue.y[i + k] = parts.part[k];
    }
  }
}
#endif
