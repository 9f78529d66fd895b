// The stiffness product on a grid of cubes, for GPUs.
//
// A work-group owns a box of nodes and sweeps it along x. A work-item owns one column of the cubes
// that touch the box, and keeps the face that two of them share in registers. Each plane of u comes
// in through local memory, and the four forces on each node meet there, so there are no atomics.
//
// A read is issued a step before its value is used. Constant: LEAD, the planes by which a prefetch
// runs ahead, or 0. A file before this one defines Grid, its reads and writes, and PLANAR.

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
  const int slots = 3 * (tile_y + 2) * nodes_z;
  Spot source[LOADS + 1], target[3];
  uint staged[LOADS];
  int met[3];
  UP_TO(k, LOADS + 1) {
    // The last one prefetches, and the work-group's are spread over the whole plane.
    const int slot = k < LOADS ? me + k * LANES : me * LOADS;
    const int3 v = value_at(min(slot, slots - 1), tile_y + 2, nodes_z);
    source[k] = spot_of(&grid, clamp(y0 - 1 + v.x, 0, ny), clamp(z0 - 1 + v.y, 0, nz), v.z);
    if (k < LOADS) staged[k] = PLANAR && slot < slots ? 3 * (v.x * nodes_z + v.y) + v.z : slot;
  }
  UP_TO(k, 3) {
    const int3 v = value_at(me + k * LANES, tile_y, tile_z);
    const bool exists = me + k * LANES < 3 * tile_y * tile_z && y0 + v.x <= ny && z0 + v.y <= nz;
    target[k] = exists ? spot_of(&grid, y0 + v.x, z0 + v.y, v.z) : source[0];
    met[k] = exists ? 3 * (v.x * cubes_z + v.y) + v.z : -1;
  }
  const int row = min((int)(me / cubes_z), tile_y), column = me % cubes_z;
  const int cube_y = y0 - 1 + row, cube_z = z0 - 1 + column;
  const int3 cube = (int3)(0, clamp(cube_y, 0, ny - 1), clamp(cube_z, 0, nz - 1));
  const int last_cube = cube.y == cube_y && cube.z == cube_z ? nx - 1 : -1;
  const __local real* const mine = nodes + 3 * (row * nodes_z + column);

#define CUBE(plane) (int3)(min(plane, nx - 1), cube.yz)
#define FETCH(values, plane) UP_TO(k, LOADS) values[k] = fetch(&grid, min(plane, nx), source[k])
#define STAGE(values) UP_TO(k, LOADS) nodes[staged[k]] = unknown_of(values[k], source[k])
#define FACE(face, c)                                              \
  pack corner[4];                                                  \
  UP_TO(k, 4) corner[k] = mine[3 * (k / 2 * nodes_z + k % 2) + c]; \
  const Face face = face_of(corner)

  const int first = max(x0 - 1, 0);
  Fetched start[LOADS], ahead[LOADS];
  FETCH(start, first);
  FETCH(ahead, first + 1);
  real next_scale = read_scale(&grid, CUBE(first));
  for (int x = first + 2; x < first + LEAD; x++) {
    prefetch_plane(&grid, min(x, nx), source[LOADS], CUBE(x - 1));
  }
  STAGE(start);
  barrier(CLK_LOCAL_MEM_FENCE);
  Face low[3];
  pack carried[3][4];
  EACH_AXIS(c) {
    FACE(face, c);
    low[c] = face;
    UP_TO(m, 4) carried[c][m] = 0;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  STAGE(ahead);

  NO_UNROLL
  for (int x = first; x < x1; x++) {
    const real scale = x <= last_cube ? next_scale : 0;
    FETCH(ahead, min(x + 2, x1));
    next_scale = read_scale(&grid, CUBE(x + 1));
    Pending pending[3];
    UP_TO(k, 3) pending[k] = begin_write(&grid, max(x, x0), target[k]);
    if (LEAD && x + LEAD <= x1) {
      prefetch_plane(&grid, min(x + LEAD, nx), source[LOADS], CUBE(x + LEAD - 1));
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
    STAGE(ahead);
    UP_TO(k, 3) {
      const int near = max(met[k], 0), far = near + 3 * cubes_z;
      const real force =
          (forces[3][near] + forces[2][near + 3]) + (forces[1][far] + forces[0][far + 3]);
      end_write(&grid, x, target[k], pending[k], force, x >= x0 && met[k] >= 0);
    }
  }
}
