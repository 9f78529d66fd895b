// The coarse matrices P' K P, where K has no rows or columns for fixed unknowns.
//
// From cubes, an item is one slot of one coarse node: the block between its function and a
// neighbour's.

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

// The functions of a coarse node and its two neighbours along an axis, at the five finer nodes
// around its own.
INLINE void read_spread(const __global Hat* hats, int at, int count, float spread[3][5]) {
  EACH_AXIS(k) {
    const int other = at + k - 1;
    const Hat hat = hats[clamp(other, 0, count - 1)];
    UP_TO(n, 5) spread[k][n] = (uint)other < count ? hat_at(hat, hats[at].centre + n - 2) : 0;
  }
}

// From a finer stencil. An item is one entry of all the slots of a coarse node. The interpolation
// keeps translations, so the row sum is only restricted.
KERNEL coarsen_stencil(UNALIASED_INPUT(finer), UNALIASED_INPUT(hats), OUTPUT(stencil), SIZE(fine),
                       index fine_pitch, SIZE(coarse), index pitch, index first, index last) {
  const int3 fine = SIZE_OF(fine), coarse = SIZE_OF(coarse);
  const __global Hat* const hats = IN(hats, Hat);
  EACH(item, ((last - first - 1) / RUN + 1) * (RUN * 9)) {
    const index node = first + item / (RUN * 9) * RUN + item % RUN;
    const int i = item / RUN % 9 / 3, j = item / RUN % 3;
    if (node >= last) continue;
    const int3 at = coordinates_of(node, coarse);
    Hat own[3];
    read_hats(hats, coarse, at, own);
    const Hat next = hats[min(at.x + 1, coarse.x - 1)];
    float sums[2][9] = {{0}}, row_sum = 0;
    // A finer plane under the node's function, and one beside it under the two that are wanted.
    NO_UNROLL
    for (int planes = 1; planes < 9; planes++) {
      const int x = own[0].centre + planes / 3 - 1, step = planes % 3 - 1;
      const float left = hat_at(own[0], x);
      if (left == 0) continue;
      float lines[3][5] = {{0}}, spread[3][5];
      read_spread(hats + coarse.x, at.y, coarse.y, spread);
      UP_TO(dy, 3) UP_TO(dz, 3) {
        const int3 place = (int3)(x, own[1].centre + dy - 1, own[2].centre + dz - 1);
        const float weight = left * hat_at(own[1], place.y) * hat_at(own[2], place.z);
        if (weight == 0) continue;
        const __global float* const blocks = IN(finer, float) + index_of(place, fine);
        if (step == 0)
          row_sum = fma(weight, blocks[(ROW_SUM * 9 + 3 * i + j) * fine_pitch], row_sum);
        UP_TO(b, 3) UP_TO(c, 3) {
          const float entry =
              weight * read_entry(blocks, fine_pitch, fine, (int3)(step, b - 1, c - 1), i, j);
          EACH_AXIS(k) {
            if (abs(dy + b - 2 * k) < 3)
              lines[k][dz + c] = fma(spread[k][dy + b], entry, lines[k][dz + c]);
          }
        }
      }
      read_spread(hats + coarse.x + coarse.y, at.z, coarse.z, spread);
      const float near = hat_at(own[0], x + step),
                  far = at.x + 1 < coarse.x ? hat_at(next, x + step) : 0;
      UP_TO(k, 9) {
        float sum = 0;
        UP_TO(n, 5) sum = fma(spread[k % 3][n], lines[k / 3][n], sum);
        sums[0][k] = fma(near, sum, sums[0][k]);
        sums[1][k] = fma(far, sum, sums[1][k]);
      }
    }
    __global float* const target = START(stencil, float) + node;
    UP_TO(slot, AFTER) target[ENTRY(slot, i, j)] = sums[(5 + slot) / 9][(5 + slot) % 9];
    target[ENTRY(OWN, i, j)] = sums[0][4];
    target[ENTRY(ROW_SUM, i, j)] = row_sum;
  }
}
