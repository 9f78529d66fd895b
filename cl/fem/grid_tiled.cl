// The stiffness product on a grid of cubes, for GPUs.
//
// A work-group owns a box of nodes and sweeps it along x. A work-item owns one column of the cubes
// that touch the box, and keeps the face that two of them share in registers. Each plane of u comes
// in through local memory, and the four forces on each node meet there, so there are no atomics.
//
// Constants: MODULI, and LEAD, the planes by which a prefetch runs ahead. With 0 there is none, and
// reads are issued after a step's arithmetic instead of before it, which takes fewer registers.
// With MORE_REGISTERS, an Intel GPU runs half as many threads with twice the registers.
// A file before this one defines Grid, its reads and writes, and PLANAR.

// A plane of the box's nodes with their neighbours has at most this many values per work-item.
#define LOADS 4

// Local memory has rows as long as those of the cubes, so that no access meets a bank twice. The
// last node of each row has no room there, and lies this much further on, in the same bank.
#define OVERHANG (LOADS * LANES)

// a / b for a below a million. Those with the same b share one division.
INLINE int small_quotient(int a, int b) { return (a + 0.5f) * (1.0f / b); }

// Value `slot` of a rectangle of nodes in memory's order: its y, its z and its component.
INLINE int3 value_at(int slot, int rows, int columns) {
  const int c = PLANAR ? small_quotient(slot, rows * columns) : (uint)slot % 3;
  const int node = PLANAR ? slot - c * rows * columns : (uint)slot / 3;
  const int row = small_quotient(node, columns);
  return (int3)(row, node - row * columns, c);
}

#if MORE_REGISTERS
__attribute__((annotate("num-thread-per-eu 4")))
#endif
KERNEL grid_tiled(GRID_PARAMETERS, int nx, int ny, int nz, int tile_x, int tile_y, int tile_z,
                  int tiles_y, int tiles_z, real lambda, real mu) {
  __local real nodes[2 * OVERHANG], forces[4][3 * LANES];
  const Grid grid = GRID_OF((int3)(nx, ny, nz));
  const Material material = {lambda, mu};
  const uint column_of_tiles = group_id() / tiles_z, slab = column_of_tiles / tiles_y;
  const int lane = local_id(), x0 = slab * tile_x, x1 = min(x0 + tile_x, nx + 1);
  const int y0 = (column_of_tiles - slab * tiles_y) * tile_y;
  const int z0 = (group_id() - column_of_tiles * tiles_z) * tile_z;
  const int cubes_z = tile_z + 1, nodes_z = tile_z + 2;

  // Places outside the grid read its nearest node, and their cubes have no stiffness.
  const int slots = 3 * (tile_y + 2) * nodes_z;
  PlaneOffset source[LOADS + 1], target[3];
  int staged[LOADS], summed_at[3];
  UP_TO(k, LOADS + 1) {
    // The last one prefetches, and the work-group's are spread over the whole plane.
    const int slot = k < LOADS ? lane + k * LANES : lane * LOADS;
    const int3 v = value_at(min(slot, slots - 1), tile_y + 2, nodes_z);
    source[k] = plane_offset(&grid, clamp(y0 - 1 + v.x, 0, ny), clamp(z0 - 1 + v.y, 0, nz), v.z);
    const int place = 3 * (v.x * cubes_z + v.y) + v.z + (v.y == cubes_z ? OVERHANG : 0);
    if (k < LOADS) staged[k] = slot < slots ? place : -1;
  }
  bool is_wanted[3];
  UP_TO(k, 3) {
    const int slot = lane + k * LANES, last = 3 * tile_y * cubes_z - 1;
    const int3 v = value_at(min(slot, last), tile_y, cubes_z);
    is_wanted[k] = slot <= last && v.y < tile_z && y0 + v.x <= ny && z0 + v.y <= nz;
    target[k] = plane_offset(&grid, min(y0 + v.x, ny), min(z0 + v.y, nz), v.z);
    summed_at[k] = 3 * (v.x * cubes_z + min(v.y, tile_z - 1)) + v.z;
  }
  const int own = min(lane, (tile_y + 1) * cubes_z - 1);
  const int row = small_quotient(own, cubes_z), column = own - row * cubes_z;
  const int cube_y = y0 - 1 + row, cube_z = z0 - 1 + column;
  const int3 cube = (int3)(0, clamp(cube_y, 0, ny - 1), clamp(cube_z, 0, nz - 1));
  const int last_cube = cube.y == cube_y && cube.z == cube_z ? nx - 1 : -1;
  const int sides[2] = {3 * own, 3 * own + 3 + (column == tile_z ? OVERHANG : 0)};

#define CUBE(plane) (int3)(min(plane, nx - 1), cube.yz)
#define READ_SCALES(plane) \
  UP_TO(m, MODULI) next_scale[m] = read_scale(&grid, MODULUS_AT(m, CUBE(plane), nx))
#define FETCH(values, plane) UP_TO(k, LOADS) values[k] = fetch(&grid, min(plane, nx), source[k])
#define STAGE(values) UP_TO(k, LOADS) if (staged[k] >= 0) nodes[staged[k]] = unknown_of(values[k])
#define FACE(face, c)                                                    \
  pack corner[4];                                                        \
  UP_TO(k, 4) corner[k] = nodes[sides[k % 2] + k / 2 * 3 * cubes_z + c]; \
  const Face face = face_of(corner)

  const int first = max(x0 - 1, 0);
  Fetched start[LOADS], ahead[LOADS];
  FETCH(start, first);
  FETCH(ahead, first + 1);
  real next_scale[MODULI];
  READ_SCALES(first);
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
    real scale[MODULI];
    UP_TO(m, MODULI) scale[m] = x <= last_cube ? next_scale[m] : 0;
    Pending pending[3];
#define ISSUE_READS()           \
  FETCH(ahead, min(x + 2, x1)); \
  READ_SCALES(x + 1);           \
  UP_TO(k, 3) pending[k] = begin_write(&grid, max(x, x0), target[k])
    if (LEAD) {
      ISSUE_READS();
    }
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
    CUBE_FORCES(material, scale, mode, f);
    EACH_AXIS(c) {
      pack corner[4];
      face_forces(f[c], carried[c], corner);
      UP_TO(k, 4) forces[k][3 * lane + c] = corner[k];
    }
    if (!LEAD) {
      ISSUE_READS();
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    STAGE(ahead);
    UP_TO(k, 3) {
      const int near = summed_at[k], far = near + 3 * cubes_z;
      const real force =
          (forces[3][near] + forces[2][near + 3]) + (forces[1][far] + forces[0][far + 3]);
      end_write(&grid, x, target[k], pending[k], force, x >= x0 && is_wanted[k]);
    }
  }
}
