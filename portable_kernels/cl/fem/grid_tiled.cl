// The stiffness product on a grid of cubes, for GPUs.
//
// A work-group owns a box of nodes and sweeps it along x. A work-item owns one column of the cubes
// that touch the box, and keeps the face that two of them share in registers. Each plane of u comes
// in through local memory, and the four forces on each node meet there, so there are no atomics.
//
// A file before this one defines Grid, its reads and writes, and PLANAR.

// A plane of the box's nodes with their neighbours has at most this many values per work-item.
#define LOADS 4

// Value `slot` of a rectangle of nodes in memory's order: its y, its z and its component.
INLINE int3 value_at(uint slot, uint rows, uint columns) {
  const uint node = PLANAR ? slot % (rows * columns) : slot / 3;
  return (int3)(node / columns, node % columns, PLANAR ? slot / (rows * columns) : slot % 3);
}

KERNEL grid_tiled(GRID_PARAMETERS, int nx, int ny, int nz, int tile_x, int tile_y, int tile_z,
                  real lambda, real mu) {
  __local real nodes[LOADS * LANES], forces[4][3 * LANES];
  const Grid grid = GRID_OF((int3)(nx, ny, nz));
  const Material material = {lambda, mu};
  const uint me = local_id(), across = (uint)nz / tile_z + 1, down = (uint)ny / tile_y + 1;
  const int x0 = group_id() / (across * down) * tile_x, x1 = min(x0 + tile_x, nx + 1);
  const int y0 = group_id() / across % down * tile_y, z0 = group_id() % across * tile_z;
  const int cubes_z = tile_z + 1, nodes_z = tile_z + 2;

  // Places outside the grid read its nearest node, and their cubes have no stiffness.
  int3 source[LOADS], target[3];
  int staged[LOADS], met[3];
  UP_TO(k, LOADS) {
    const int slot = min((int)me + k * LANES, 3 * (tile_y + 2) * nodes_z - 1);
    const int3 v = value_at(slot, tile_y + 2, nodes_z);
    source[k] = (int3)(clamp(y0 - 1 + v.x, 0, ny), clamp(z0 - 1 + v.y, 0, nz), v.z);
    staged[k] = slot == me + k * LANES ? 3 * (v.x * nodes_z + v.y) + v.z : me + k * LANES;
  }
  UP_TO(k, 3) {
    const int3 v = value_at(me + k * LANES, tile_y, tile_z);
    target[k] = (int3)(y0 + v.x, z0 + v.y, v.z);
    const bool exists = me + k * LANES < 3 * tile_y * tile_z && y0 + v.x <= ny && z0 + v.y <= nz;
    met[k] = exists ? 3 * (v.x * cubes_z + v.y) + v.z : -1;
  }
  const int row = min((int)(me / cubes_z), tile_y), column = me % cubes_z;
  const int cube_y = y0 - 1 + row, cube_z = z0 - 1 + column;
  const bool is_cube = cube_y >= 0 && cube_y < ny && cube_z >= 0 && cube_z < nz;
  const __local real* const mine = nodes + 3 * (row * nodes_z + column);

#define FETCH(plane) \
  UP_TO(k, LOADS) ahead[k] = read_unknown(&grid, (int3)(min(plane, nx), source[k].xy), source[k].z)
#define STAGE() UP_TO(k, LOADS) nodes[staged[k]] = ahead[k]
#define FACE(face, c)                                              \
  pack corner[4];                                                  \
  UP_TO(k, 4) corner[k] = mine[3 * (k / 2 * nodes_z + k % 2) + c]; \
  const Face face = face_of(corner)

  const int first = max(x0 - 1, 0);
  real ahead[LOADS];
  Face low[3];
  pack carried[3][4];
  FETCH(first);
  STAGE();
  FETCH(first + 1);
  barrier(CLK_LOCAL_MEM_FENCE);
  EACH_AXIS(c) {
    FACE(face, c);
    low[c] = face;
    UP_TO(m, 4) carried[c][m] = 0;
  }
  real next_scale = is_cube && first < nx ? read_scale(&grid, (int3)(first, cube_y, cube_z)) : 0;
  barrier(CLK_LOCAL_MEM_FENCE);
  STAGE();

  for (int x = first; x < x1; x++) {
    const real scale = next_scale;
    if (x + 1 < x1) {
      FETCH(x + 2);
      next_scale = is_cube && x + 1 < nx ? read_scale(&grid, (int3)(x + 1, cube_y, cube_z)) : 0;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    pack mode[3][8], f[3][8];
    EACH_AXIS(c) {
      FACE(high, c);
      modes_between(low[c], high, mode[c]);
      low[c] = high;
    }
    resist(material, scale, mode, f);
    EACH_AXIS(c) {
      pack corner[4];
      face_forces(f[c], carried[c], corner);
      UP_TO(k, 4) forces[k][3 * me + c] = corner[k];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    STAGE();
    UP_TO(k, 3) {
      if (x >= x0 && met[k] >= 0) {
        const int near = met[k], far = near + 3 * cubes_z;
        const real force =
            (forces[3][near] + forces[2][near + 3]) + (forces[1][far] + forces[0][far + 3]);
        write_unknown(&grid, (int3)(x, target[k].xy), target[k].z, force);
      }
    }
  }
}
