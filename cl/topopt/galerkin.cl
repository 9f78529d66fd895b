// The coarse matrices P' K P, where K has no rows or columns for fixed unknowns.
//
// An item is one slot of one coarse node: the block between its function and a neighbour's.

typedef struct {
  index node;
  int slot;
  bool exists;
  Hat left[3], right[3];
} Pair;

// A run of items has one slot for consecutive nodes, and the slots of those nodes follow in turn.
INLINE index pair_count(index nodes) { return ((nodes - 1) / RUN + 1) * (RUN * SLOTS); }

INLINE Pair pair_of(index item, const __global Hat* hats, int3 coarse, index first) {
  Pair pair = {first + item / (RUN * SLOTS) * RUN + item % RUN, item / RUN % SLOTS};
  const int3 at = coordinates_of(pair.node, coarse);
  const int3 other = at + (pair.slot < AFTER ? offset_of(14 + pair.slot) : (int3)0);
  pair.exists = at.x < coarse.x && is_within(other, coarse);
  if (pair.exists) {
    read_hats(hats, coarse, at, pair.left);
    read_hats(hats, coarse, other, pair.right);
  }
  return pair;
}

INLINE int first_node(Hat hat) { return hat.centre - (hat.before != 0); }
INLINE int last_node(Hat hat) { return hat.centre + (hat.after != 0); }

// The integrals along one cube of the two functions and their slopes, which are linear there.
typedef struct {
  float product[2][2];  // by whether each is derived
} Integrals;

INLINE Integrals integrals_of(Hat left, Hat right, int cube) {
  const float p0 = hat_at(left, cube), p1 = hat_at(left, cube + 1);
  const float q0 = hat_at(right, cube), q1 = hat_at(right, cube + 1);
  const Integrals span = {
      {{(p0 * q0 + p1 * q1 + (p0 + p1) * (q0 + q1)) * (1.0f / 6), (p0 + p1) * (q1 - q0) / 2},
       {(p1 - p0) * (q0 + q1) / 2, (p1 - p0) * (q1 - q0)}}};
  return span;
}

// A cube with a fixed unknown adds its ke corner by corner. The row sum is minus what the fixed
// columns would have added, so nothing cancels in it.
INLINE void add_held_cube(const Pair* pair, int3 cube, int3 fine, const __global uchar* fixed,
                          const __global wide* ke, float scale, float block[3][3]) {
  NO_UNROLL
  for (int a = 0; a < 8; a++) {
    const int3 i = cube + corner_at(a);
    const float left = scale * hat_at(pair->left[0], i.x) * hat_at(pair->left[1], i.y) *
                       hat_at(pair->left[2], i.z);
    const int rows = ~fixed[index_of(i, fine)] & 7;
    NO_UNROLL
    for (int b = 0; b < 8 && left != 0 && rows; b++) {
      const int3 j = cube + corner_at(b);
      const float right =
          hat_at(pair->right[0], j.x) * hat_at(pair->right[1], j.y) * hat_at(pair->right[2], j.z);
      const float weight = pair->slot == ROW_SUM ? -left : left * right;
      if (weight == 0) continue;
      const int held = fixed[index_of(j, fine)], columns = pair->slot == ROW_SUM ? held : ~held;
      EACH_ENTRY(r, c) {
        if ((rows >> r) & (columns >> c) & 1) {
          block[r][c] = fma(weight, narrowed(ke[(3 * a + r) * 24 + 3 * b + c]), block[r][c]);
        }
      }
    }
  }
}

KERNEL mark_held_cubes(UNALIASED_INPUT(fixed), OUTPUT(held), SIZE(nodes)) {
  const int3 nodes = SIZE_OF(nodes), cubes = nodes - 1;
  EACH(e, count_of(cubes)) {
    const int3 cube = coordinates_of(e, cubes);
    uchar any = 0;
    UP_TO(k, 8) any |= IN(fixed, uchar)[index_of(cube + corner_at(k), nodes)];
    START(held, uchar)[e] = any;
  }
}

// From the finest level's cubes. An integral of two gradients is a product of one for each axis.
KERNEL coarsen_cubes(UNALIASED_INPUT(scale), UNALIASED_INPUT(fixed), UNALIASED_INPUT(held),
                     UNALIASED_INPUT(ke), UNALIASED_INPUT(hats), OUTPUT(stencil), SIZE(fine),
                     SIZE(coarse), index pitch, index first, index last, float lambda, float mu) {
  const int3 fine = SIZE_OF(fine), cubes = fine - 1, coarse = SIZE_OF(coarse);
  EACH(item, pair_count(last - first)) {
    const Pair pair = pair_of(item, IN(hats, Hat), coarse, first);
    if (pair.node >= last) continue;
    if (!pair.exists) {
      EACH_ENTRY(i, j) START(stencil, float)[ENTRY(pair.slot, i, j) + pair.node] = 0;
      continue;
    }
    int from[3], to[3];
    EACH_AXIS(k) {
      from[k] = max(max(first_node(pair.left[k]), first_node(pair.right[k])) - 1, 0);
      to[k] = min(last_node(pair.left[k]), last_node(pair.right[k]));
    }
    Integrals along_z[4];
    UP_TO(k, 4) along_z[k] = integrals_of(pair.left[2], pair.right[2], from[2] + k);
    float gradients[3][3] = {{0}}, block[3][3] = {{0}};
    for (int x = from[0]; x <= min(to[0], cubes.x - 1); x++) {
      const Integrals along_x = integrals_of(pair.left[0], pair.right[0], x);
      for (int y = from[1]; y <= min(to[1], cubes.y - 1); y++) {
        const Integrals along_y = integrals_of(pair.left[1], pair.right[1], y);
        const index row = index_of((int3)(x, y, from[2]), cubes);
        float line[2][2] = {{0}};
        int held = 0;
        UP_TO(k, 4) {
          if (from[2] + k > min(to[2], cubes.z - 1)) continue;
          const bool is_held = IN(held, uchar)[row + k];
          const float scale = is_held ? 0 : IN(scale, float)[row + k];
          held |= is_held << k;
          UP_TO(i, 2) UP_TO(j, 2) line[i][j] = fma(scale, along_z[k].product[i][j], line[i][j]);
        }
        EACH_ENTRY(i, j) {
          const float across = along_x.product[i == 0][j == 0] * along_y.product[i == 1][j == 1];
          gradients[i][j] = fma(across, line[i == 2][j == 2], gradients[i][j]);
        }
        for (int k = 0; held >> k; k++) {
          if (!(held & (1 << k))) continue;
          add_held_cube(&pair, (int3)(x, y, from[2] + k), fine, IN(fixed, uchar), IN(ke, wide),
                        IN(scale, float)[row + k], block);
        }
      }
    }
    const float trace = gradients[0][0] + gradients[1][1] + gradients[2][2];
    EACH_ENTRY(i, j) {
      const float free = lambda * gradients[i][j] + mu * (gradients[j][i] + (i == j ? trace : 0));
      START(stencil, float)
      [ENTRY(pair.slot, i, j) + pair.node] = block[i][j] + (pair.slot == ROW_SUM ? 0 : free);
    }
  }
}

#define NODES_UNDER(node, hat) for (int node = first_node(hat); node <= last_node(hat); node++)
#define NEIGHBOURS_UNDER(other, node, hat) \
  for (int other = max(first_node(hat), node - 1); other <= min(last_node(hat), node + 1); other++)

// From a finer stencil. The interpolation keeps translations, so the row sum is only restricted.
KERNEL coarsen_stencil(UNALIASED_INPUT(finer), UNALIASED_INPUT(hats), OUTPUT(stencil), SIZE(fine),
                       index fine_pitch, SIZE(coarse), index pitch, index first, index last) {
  const int3 fine = SIZE_OF(fine), coarse = SIZE_OF(coarse);
  EACH(item, pair_count(last - first)) {
    const Pair pair = pair_of(item, IN(hats, Hat), coarse, first);
    if (pair.node >= last || !pair.exists) continue;
    float sum[3][3] = {{0}};
    NODES_UNDER(x, pair.left[0]) NODES_UNDER(y, pair.left[1]) NODES_UNDER(z, pair.left[2]) {
      const float left =
          hat_at(pair.left[0], x) * hat_at(pair.left[1], y) * hat_at(pair.left[2], z);
      const index node = index_of((int3)(x, y, z), fine);
      float block[3][3];
      if (pair.slot == ROW_SUM) {
        const __global float* const row_sum = IN(finer, float) + ROW_SUM * 9 * fine_pitch + node;
        EACH_ENTRY(i, j) sum[i][j] = fma(left, row_sum[(3 * i + j) * fine_pitch], sum[i][j]);
        continue;
      }
      NEIGHBOURS_UNDER(a, x, pair.right[0]) NEIGHBOURS_UNDER(b, y, pair.right[1]) {
        const float across = left * hat_at(pair.right[0], a) * hat_at(pair.right[1], b);
        NEIGHBOURS_UNDER(c, z, pair.right[2]) {
          read_block(IN(finer, float), fine_pitch, fine, node, (int3)(a - x, b - y, c - z), block);
          EACH_ENTRY(i, j)
          sum[i][j] = fma(across * hat_at(pair.right[2], c), block[i][j], sum[i][j]);
        }
      }
    }
    EACH_ENTRY(i, j) START(stencil, float)[ENTRY(pair.slot, i, j) + pair.node] = sum[i][j];
  }
}
