// The batched CGEMM of cgemm_operands.cl on a GPU.
//
// A work-group computes TILE_M by TILE_N at each of TILE_MODES modes. It takes K_STEPS steps of 8
// values of k at a time through local memory, while it prefetches the next ones into registers. A
// work-item has ITEM_M by ITEM_N accumulators at one mode.
//
// Further constants: TENSOR_CORES. A_ORDER, B_ORDER and C_ORDER name the index that neighbouring
// work-items differ in, which is the one with the smallest stride, so that accesses coalesce. The
// pitches avoid bank conflicts. PAIRED_C says that columns 2 j and 2 j + 1 of c take one aligned
// store.

#define BY_MODE 0
#define BY_OUTER 1  // the row in a, the column in b and c
#define BY_K 2

#define TILE_K (K_STEPS * K_STEP)
#define A_COUNT (TILE_MODES * TILE_M * K_STEP)
#define B_COUNT (TILE_MODES * TILE_N * K_STEP)

// A team computes one block of the tile. It is a warp on tensor cores, and otherwise one work-item.
#if TENSOR_CORES
#define TEAM_SIZE WARP_SIZE
#define BLOCK_ROWS (8 * ITEM_M)
#define BLOCK_STEP (4 * ITEM_N)  // between the first columns of two blocks
#define BLOCKS_ACROSS (TILE_N / BLOCK_STEP)

INLINE int row_in_block(int i) { return fragment_row(i); }
INLINE int column_in_block(int j) { return fragment_column(j); }

INLINE void add_k_step(pair sums[ITEM_M][ITEM_N], const __local pair* a, const __local pair* b) {
  mma_cgemm_step(sums, a, A_K_PITCH, CONJUGATE_A, b, B_K_PITCH, CONJUGATE_B);
}
#else
#define TEAM_SIZE 1
#define BLOCK_ROWS ITEM_M
#define BLOCK_STEP 1
#define BLOCKS_ACROSS (TILE_N / ITEM_N)

INLINE int row_in_block(int i) { return i; }
INLINE int column_in_block(int j) { return j * BLOCKS_ACROSS; }

INLINE void add_k_step(pair sums[ITEM_M][ITEM_N], const __local pair* a, const __local pair* b) {
  cgemm_step(sums, a, A_K_PITCH, CONJUGATE_A, b, B_K_PITCH, BLOCKS_ACROSS, CONJUGATE_B);
}
#endif

#define BLOCKS (TILE_M / BLOCK_ROWS * BLOCKS_ACROSS)

typedef struct {
  int mode, outer, k;
} Element;

// The element that a task loads, in one K step of an operand with `outers` rows or columns.
INLINE Element element_of(uint task, const int order, const uint outers) {
  const uint rest = order == BY_MODE ? task / TILE_MODES : task % (outers * K_STEP);
  const Element element = {order == BY_MODE ? task % TILE_MODES : task / (outers * K_STEP),
                           order == BY_K ? rest / K_STEP : rest % outers,
                           order == BY_K ? rest % K_STEP : rest / outers};
  return element;
}

INLINE Element a_element(int it) { return element_of(task_at(it), A_ORDER, TILE_M); }
INLINE Element b_element(int it) { return element_of(task_at(it), B_ORDER, TILE_N); }

// Rows and columns past the end repeat the last.
INLINE index offset_of(const Element element, const Sizes sizes, const Strides strides, index mode,
                       index first, index count) {
  return mode_start(sizes, strides, mode + element.mode) +
         min(first + element.outer, count - 1) * strides.outer + element.k * strides.inner;
}

KERNEL spectral_cgemm(CGEMM_PARAMETERS) {
  __local pair a_tile[TILE_K * A_K_PITCH] __attribute__((aligned(32)));
  __local pair b_tile[TILE_K * B_K_PITCH];
  const Sizes sizes = SIZES;
  const Strides a_strides = STRIDES(a), b_strides = STRIDES(b), c_strides = STRIDES(c);
  const TileOrigin origin = tile_origin(sizes, TILE_MODES, TILE_M, TILE_N);
  const index start = origin.split * split_size, end = min(k_count, start + split_size);

  index a_offsets[ITERATIONS(A_COUNT)], b_offsets[ITERATIONS(B_COUNT)];
  EACH_TASK(it, A_COUNT) {
    a_offsets[it] = offset_of(a_element(it), sizes, a_strides, origin.mode, origin.row, m_count);
  }
  EACH_TASK(it, B_COUNT) {
    b_offsets[it] = offset_of(b_element(it), sizes, b_strides, origin.mode, origin.column, n_count);
  }
  const uint team = thread_id() / TEAM_SIZE;
  const uint block = C_ORDER == BY_MODE ? team / TILE_MODES : team % BLOCKS;
  const int mode = C_ORDER == BY_MODE ? team % TILE_MODES : team / BLOCKS;
  const int row = block / BLOCKS_ACROSS * BLOCK_ROWS, column = block % BLOCKS_ACROSS * BLOCK_STEP;

  pair sums[ITEM_M][ITEM_N];
  pair a_next[K_STEPS][ITERATIONS(A_COUNT)], b_next[K_STEPS][ITERATIONS(B_COUNT)];
  EACH(i, ITEM_M)
    EACH(j, ITEM_N) sums[i][j] = 0;
  NO_UNROLL
  for (index next = start;; next += TILE_K) {
    EACH(k_step, K_STEPS) {
      const index first = next + k_step * K_STEP, left = end - first;
      EACH_TASK(it, A_COUNT) {
        const __global a_bits* p = START(a, const a_bits) + (a_offsets[it] + first * a_inner);
        a_next[k_step][it] = a_load_lanes(p, a_element(it).k < left);
      }
      EACH_TASK(it, B_COUNT) {
        const __global b_bits* p = START(b, const b_bits) + (b_offsets[it] + first * b_inner);
        b_next[k_step][it] = b_load_lanes(p, b_element(it).k < left);
      }
    }
    if (next > start) {
      NO_UNROLL
      for (int l = 0; l < TILE_K; l += K_STEP) {
        add_k_step(sums, a_tile + l * A_K_PITCH + mode * A_MODE_PITCH + row,
                   b_tile + l * B_K_PITCH + mode * B_MODE_PITCH + column);
      }
    }
    group_barrier();
    if (next >= end) break;
    EACH(k_step, K_STEPS) {
      EACH_TASK(it, A_COUNT) {
        const Element element = a_element(it);
        const int l = k_step * K_STEP + element.k;
        a_tile[l * A_K_PITCH + element.mode * A_MODE_PITCH + element.outer] = a_next[k_step][it];
      }
      EACH_TASK(it, B_COUNT) {
        const Element element = b_element(it);
        const int l = k_step * K_STEP + element.k;
        b_tile[l * B_K_PITCH + element.mode * B_MODE_PITCH + element.outer] = b_next[k_step][it];
      }
    }
    group_barrier();
  }

  if (origin.mode + mode >= modes) return;
  __global c_bits* const c = START(c, c_bits) + origin.split * split_stride +
                             mode_start(sizes, c_strides, origin.mode + mode);
  EACH(i, ITEM_M)
    EACH(j, ITEM_N) {
      const index m = origin.row + row + row_in_block(i);
      const index n = origin.column + column + column_in_block(j);
      if (m >= m_count || n >= n_count) continue;
      __global c_bits* const p = c + (m * c_outer + n * (PAIRED_C ? 2 : c_inner));
      if (!PAIRED_C) {
        c_store_pair(p, sums[i][j]);
      } else if (j % 2 == 0) {
        *(__global two_pairs*)p = (two_pairs)(sums[i][j], sums[i][(j + 1) % ITEM_N]);
      }
    }
}
