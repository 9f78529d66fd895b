// The products of product.cl on a GPU.
//
// A work-group has TILE_MODES modes of TILE_ROWS by TILE_COLUMNS, and takes TILE_DEPTH terms at a
// time through local memory, while the next ones are on their way into registers. A work-item has
// ITEM_ROWS consecutive rows by ITEM_COLUMNS spread columns of one mode.
//
// Further constants: A_ORDER, B_ORDER and C_ORDER say what neighbouring work-items differ in, which
// is what is closest in that operand's memory. The pitches keep them on different banks.

#define BY_MODE 0
#define BY_OUTER 1  // the row in a, the column in b and c
#define BY_DEPTH 2

#define ROW_SETS (TILE_ROWS / ITEM_ROWS)
#define COLUMN_SETS (TILE_COLUMNS / ITEM_COLUMNS)
#define A_COUNT (TILE_MODES * TILE_ROWS * TILE_DEPTH)
#define B_COUNT (TILE_MODES * TILE_COLUMNS * TILE_DEPTH)

typedef PASTE(REAL, 4) two_pairs;

typedef struct {
  int mode, outer, depth;
} Place;

// Of an element in the tile of an operand, which has `outers` rows or columns.
INLINE Place place_of(uint task, const int order, const uint outers) {
  const uint rest = order == BY_MODE ? task / TILE_MODES : task % (outers * TILE_DEPTH);
  const Place place = {order == BY_MODE ? task % TILE_MODES : task / (outers * TILE_DEPTH),
                       order == BY_DEPTH ? rest / TILE_DEPTH : rest % outers,
                       order == BY_DEPTH ? rest % TILE_DEPTH : rest / outers};
  return place;
}

INLINE Place a_place(int turn) { return place_of(task_in(turn), A_ORDER, TILE_ROWS); }
INLINE Place b_place(int turn) { return place_of(task_in(turn), B_ORDER, TILE_COLUMNS); }

// Rows and columns past the end repeat the last.
INLINE index offset_of(const Place place, const Sizes sizes, const Strides strides, index mode,
                       index first, index count) {
  return mode_start(sizes, strides, mode + place.mode) +
         min(first + place.outer, count - 1) * strides.outer + place.depth * strides.inner;
}

KERNEL spectral_mix(PRODUCT_PARAMETERS) {
  __local pair a_tile[TILE_DEPTH * A_DEPTH_PITCH] __attribute__((aligned(32)));
  __local pair b_tile[TILE_DEPTH * B_DEPTH_PITCH];
  const Sizes sizes = SIZES;
  const Strides a_strides = STRIDES(a), b_strides = STRIDES(b), c_strides = STRIDES(c);
  const Corner corner = corner_of(sizes, TILE_MODES, TILE_ROWS, TILE_COLUMNS);
  const index start = corner.run * run, end = min(depth, start + run);

  index a_offsets[TURNS(A_COUNT)], b_offsets[TURNS(B_COUNT)];
  EACH_TURN(turn, A_COUNT) {
    a_offsets[turn] = offset_of(a_place(turn), sizes, a_strides, corner.mode, corner.row, rows);
  }
  EACH_TURN(turn, B_COUNT) {
    b_offsets[turn] =
        offset_of(b_place(turn), sizes, b_strides, corner.mode, corner.column, columns);
  }
  const uint set = C_ORDER == BY_MODE ? member() / TILE_MODES : member() % (ROW_SETS * COLUMN_SETS);
  const int mode = C_ORDER == BY_MODE ? member() % TILE_MODES : member() / (ROW_SETS * COLUMN_SETS);
  const int row = set / COLUMN_SETS * ITEM_ROWS, column = set % COLUMN_SETS;

  pair sums[ITEM_ROWS][ITEM_COLUMNS], a_next[TURNS(A_COUNT)], b_next[TURNS(B_COUNT)];
  EACH(i, ITEM_ROWS) EACH(j, ITEM_COLUMNS) sums[i][j] = 0;
  NO_UNROLL
  for (index next = start;; next += TILE_DEPTH) {
    const __global a_bits* const a = START(a, const a_bits) + next * a_inner;
    const __global b_bits* const b = START(b, const b_bits) + next * b_inner;
    EACH_TURN(turn, A_COUNT) {
      a_next[turn] = next + a_place(turn).depth < end ? a_load_pair(a + a_offsets[turn]) : 0;
    }
    EACH_TURN(turn, B_COUNT) {
      b_next[turn] = next + b_place(turn).depth < end ? b_load_pair(b + b_offsets[turn]) : 0;
    }
    if (next > start) {
      EACH(l, TILE_DEPTH) {
        const __local two_pairs* const a_row =
            (const __local two_pairs*)(a_tile + l * A_DEPTH_PITCH + mode * A_MODE_PITCH + row);
        const __local pair* const b_row = b_tile + l * B_DEPTH_PITCH + mode * B_MODE_PITCH + column;
        EACH(i, ITEM_ROWS) EACH(j, ITEM_COLUMNS) {
          const pair left = i % 2 ? a_row[i / 2].hi : a_row[i / 2].lo;
          const pair right = b_row[j * COLUMN_SETS];
          sums[i][j] = complex_fma(CONJUGATE_A ? pair_conj(left) : left,
                                   CONJUGATE_B ? pair_conj(right) : right, sums[i][j]);
        }
      }
    }
    if (next >= end) break;
    group_barrier();
    EACH_TURN(turn, A_COUNT) {
      const Place place = a_place(turn);
      a_tile[place.depth * A_DEPTH_PITCH + place.mode * A_MODE_PITCH + place.outer] = a_next[turn];
    }
    EACH_TURN(turn, B_COUNT) {
      const Place place = b_place(turn);
      b_tile[place.depth * B_DEPTH_PITCH + place.mode * B_MODE_PITCH + place.outer] = b_next[turn];
    }
    group_barrier();
  }

  if (corner.mode + mode >= modes) return;
  __global c_bits* const c = START(c, c_bits) + corner.run * run_stride +
                             mode_start(sizes, c_strides, corner.mode + mode);
  EACH(i, ITEM_ROWS) EACH(j, ITEM_COLUMNS) {
    const index down = corner.row + row + i, across = corner.column + column + j * COLUMN_SETS;
    if (down < rows && across < columns) {
      c_store_pair(c + down * c_outer + across * c_inner, sums[i][j]);
    }
  }
}
