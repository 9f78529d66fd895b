// The stiffness product on a grid of cubes, for CPUs.
//
// A work-item owns whole rows of nodes and sweeps them along x. It numbers a plane's nodes straight
// through the rows, so a pack is full however short they are; the cube at the end of each row does
// not exist, and its lane is zeroed.
//
// Constants: MODULI, and CAPACITY, the values in each of the arrays that hold a plane of the tile.
// A file before this one defines Grid and its reads and writes.

KERNEL grid_vector(GRID_PARAMETERS, int nx, int ny, int nz, int tile_x, int tile_y, int tile_z,
                   int tiles_y, int tiles_z, real lambda, real mu) {
  real nodes[2][3][CAPACITY], forces[4][3][CAPACITY], scales[MODULI][CAPACITY], exists[CAPACITY];
  pack carried[CAPACITY / VECTOR][3][4];
  const Grid grid = GRID_OF((int3)(nx, ny, nz));
  const Material material = {lambda, mu};
  const int row = nz + 1;
  const int x0 = group_id() / tiles_y * tile_x, x1 = min(x0 + tile_x, nx + 1);
  const int y0 = group_id() % tiles_y * tile_y, y1 = min(y0 + tile_y, ny + 1);
  // The rows of cubes from `top` to `bottom` touch the tile.
  const int top = max(y0 - 1, 0), bottom = min(y1, ny);
  const int cubes = (bottom - top) * row, staged = cubes + row;
  // Zeros in front stand for the cubes before the first, and zeros behind for those after the last.
  const int front = (row + VECTOR) / VECTOR * VECTOR;

  for (int i = 0; i < front + staged + 2 * VECTOR; i += VECTOR) {
    UP_TO(m, MODULI) STORE_PACK((pack)0, scales[m] + i);
    STORE_PACK((pack)0, exists + i);
    EACH_AXIS(c) {
      UP_TO(k, 2) STORE_PACK((pack)0, nodes[k][c] + i);
      UP_TO(k, 4) STORE_PACK((pack)0, forces[k][c] + i);
      UP_TO(k, 4) carried[i / VECTOR][c][k] = 0;
    }
  }
  for (int y = top; y < bottom; y++) {
    for (int z = 0; z < nz; z++) exists[(y - top) * row + z] = 1;
  }

  const int first = max(x0 - 1, 0);
  for (int x = first - 1; x < x1; x++) {
    const int high = (x + 1) & 1, low = 1 - high;
    for (int i = 0; i < staged && x < nx; i += VECTOR) {
      pack u[3];
      read_nodes(&grid, x + 1, top * row + i, min(staged - i, VECTOR), u);
      EACH_AXIS(c) STORE_PACK(u[c], nodes[high][c] + i);
    }
    if (x < first) continue;
    for (int y = top; y < bottom && x < nx; y++)
      for (int m = 0; m < MODULI; m++) {
        real* const line = scales[m] + (y - top) * row;
        const int plane = MODULUS_AT(m, (int3)x, nx).x;
        int z = 0;
        for (; z + VECTOR <= nz; z += VECTOR)
          STORE_PACK(read_scales(&grid, (int3)(plane, y, z)), line + z);
        if (z > 0 && z < nz) {
          STORE_PACK(read_scales(&grid, (int3)(plane, y, nz - VECTOR)), line + nz - VECTOR);
        } else {
          for (; z < nz; z++) line[z] = read_scale(&grid, (int3)(plane, y, z));
        }
      }

    for (int i = 0; i < cubes; i += VECTOR) {
      pack mode[3][8], f[3][8], moduli[MODULI];
      EACH_AXIS(c) {
        pack corner[8];
        UP_TO(k, 8)
        corner[k] = LOAD_PACK(nodes[k / 4 ? high : low][c] + i + k / 2 % 2 * row + k % 2);
        modes_between(face_of(corner), face_of(corner + 4), mode[c]);
      }
      UP_TO(m, MODULI) moduli[m] = LOAD_PACK(scales[m] + i);
      CUBE_FORCES(material, moduli, mode, f);
      const pack is_cube = x < nx ? LOAD_PACK(exists + i) : 0;
      EACH_AXIS(c) {
        pack corner[4];
        UP_TO(m, 8) f[c][m] = is_cube != 0 ? f[c][m] : 0;  // a product would let a NaN through
        face_forces(f[c], carried[i / VECTOR][c], corner);
        UP_TO(k, 4) STORE_PACK(corner[k], forces[k][c] + front + i);
      }
    }

    for (int place = y0 * row; place < y1 * row && x >= x0; place += VECTOR) {
      const int far = front + place - top * row, near = far - row;
      pack force[3];
      EACH_AXIS(c) {
        force[c] = (LOAD_PACK(forces[3][c] + near - 1) + LOAD_PACK(forces[2][c] + near)) +
                   (LOAD_PACK(forces[1][c] + far - 1) + LOAD_PACK(forces[0][c] + far));
      }
      write_nodes(&grid, x, place, min(y1 * row - place, VECTOR), force);
    }
  }
}
