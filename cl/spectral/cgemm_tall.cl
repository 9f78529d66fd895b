// The batched CGEMM of cgemm_operands.cl on NVIDIA's tensor cores, for a large M and a short K.
//
// A work-group keeps B_TILE_N columns of one mode's b in local memory, as K_TILES tiles, and takes
// `tile_m` rows past them. Each warp loads 16 rows of a straight into its fragments, a whole tile
// of rows ahead, so the main loop has no barrier.
//
// The rows of a and c are contiguous and of even length, and move two numbers at a time.

#define GROUP_ROWS (GROUP_SIZE / WARP_SIZE * MMA_M)
#define TILE_NUMBERS (B_TILE_K * B_TILE_N)

// The order of k within a tile is free. In this one a work-item's elements are neighbours in
// memory.
INLINE int k_in_tile(int position) {
  return position % 4 * 2 + position / 4 % 2 + position / 8 * 8;
}

INLINE void fetch_a(float4 values[FRAGMENT_K / 2][2], const __global float* a, const Sizes sizes,
                    index row_stride, index top, int first) {
  EACH(l, FRAGMENT_K / 2)
    EACH(i, 2) {
      const int k = first + k_in_tile(fragment_k(2 * l));
      const index row = top + fragment_row(i);
      values[l][i] = 0;
      if (k < sizes.k_count && row < sizes.m_count)
        values[l][i] = *(const __global float4*)(a + row * row_stride + 2 * k);
    }
}

KERNEL spectral_cgemm_tall(CGEMM_PARAMETERS, index tile_m) {
  __local BTile b_tiles[K_TILES] B_TILE_ALIGNED;
  Sizes sizes = SIZES;
  const Strides a_strides = STRIDES(a), b_strides = STRIDES(b), c_strides = STRIDES(c);
  const TileOrigin origin = tile_origin(sizes, 1, tile_m, B_TILE_N);
  const __global float* const a = START(a, const float) + mode_start(sizes, a_strides, origin.mode);
  const __global b_bits* const b =
      START(b, const b_bits) + mode_start(sizes, b_strides, origin.mode);
  __global float* const c = START(c, float) + mode_start(sizes, c_strides, origin.mode);
  sizes.m_count = min(m_count, origin.row + tile_m);

  const int own_rows = thread_id() / WARP_SIZE * MMA_M;
  float4 next[K_TILES][FRAGMENT_K / 2][2];
  EACH(tile, K_TILES)
    fetch_a(next[tile], a, sizes, a_outer, origin.row + own_rows, tile * B_TILE_K);
  pair weights[ITERATIONS(K_TILES * TILE_NUMBERS)];  // issues all loads before the first use
  EACH_TASK(it, K_TILES * TILE_NUMBERS) {
    const uint position = task_at(it) % B_TILE_K, column = task_at(it) / B_TILE_K % B_TILE_N;
    const int k = task_at(it) / TILE_NUMBERS * B_TILE_K + k_in_tile(position);
    const index n = min(origin.column + (index)column, n_count - 1);
    weights[it] = b_load_lanes(b + n * b_outer + k * b_inner, k_count - k);
  }
  EACH_TASK(it, K_TILES * TILE_NUMBERS) {
    const uint position = task_at(it) % B_TILE_K, column = task_at(it) / B_TILE_K % B_TILE_N;
    set_b_tile(b_tiles + task_at(it) / TILE_NUMBERS, swizzled_offset(column, position),
               CONJUGATE_B ? pair_conj(weights[it]) : weights[it]);
  }
  fence_b_tile();
  group_barrier();
  NO_UNROLL
  for (index first = origin.row; first < sizes.m_count; first += GROUP_ROWS) {
    const index top = first + own_rows;
    Accumulators sums;
    EACH(k, ACCUMULATORS) sums.total.of[0][k] = sums.total.of[1][k] = 0;
    EACH(tile, K_TILES) {
      AFragment fragment;
      EACH(l, FRAGMENT_K)
        EACH(i, 2)
          set_fragment(&fragment, i, l, l % 2 ? next[tile][l / 2][i].hi : next[tile][l / 2][i].lo);
      start_mma(&sums, &fragment, b_tiles + tile);
      fetch_a(next[tile], a, sizes, a_outer, top + GROUP_ROWS, tile * B_TILE_K);
      finish_mma(&sums, &fragment);
    }
    EACH(i, 2)
      EACH(j, B_TILE_N / 8) {
        const index row = top + fragment_row(i), column = origin.column + fragment_column(2 * j);
        if (row >= sizes.m_count || column >= n_count) continue;
        *(__global float4*)(c + row * c_outer + 2 * column) =
            (float4)(accumulator_at(&sums, i, 2 * j), accumulator_at(&sums, i, 2 * j + 1));
      }
  }
}
