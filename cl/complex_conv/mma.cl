// The implicit GEMM on NVIDIA's tensor cores.
//
// A work-group computes a tile of TILE_M by TILE_N, and each warp 16 of its rows. x goes from
// global memory straight into the warp's A fragment, so the cache serves the taps that share it. w
// is double-buffered in local memory, TILE_K values of k at a time.
//
// The warp groups play ping-pong. Between two barriers, every second one `leads`: it converts
// operands and then multiplies, and the others do the reverse. So one of them keeps the tensor
// cores busy.
//
// Further constant: W_K_LANES, for load_slot.

#define WARP_GROUP_SIZE (4 * WARP_SIZE)
#define LINES (GROUP_SIZE / TILE_K)
#define W_LOADS (TILE_N / LINES)

INLINE index shuffle_index(index value, int lane) {
  if (sizeof(index) == sizeof(int)) return warp_shuffle(value, lane);
  const int2 words = as_int2((long)value);
  return as_long((int2)(warp_shuffle(words.x, lane), warp_shuffle(words.y, lane)));
}

// Each work-item of a warp decodes one k, and gets those of its fragment from the others by
// shuffles.
INLINE void fetch_x(pair values[FRAGMENT_K][2], const Gemm* p, const MIndex* x_rows, int first,
                    int end) {
  const KIndex own = decode_k(p, first + local_id() % TILE_K, end);
  EACH(l, FRAGMENT_K) {
    const int lane = fragment_k(l);
    KIndex k = decode_k(p, first + lane, end);
    if (!FLAT_K_IN_X) k.x = shuffle_index(own.x.x, lane);
    if (!FLAT_K_IN_X && X_STRIDES == 2) k.x.y = shuffle_index(own.x.y, lane);
    if (HAS_WINDOW) {
      k.bits = warp_shuffle(own.bits, lane);
    } else if (PADDED) {
      EACH(along, RANK) k.pixel.of[along] = warp_shuffle(own.pixel.of[along], lane);
    }
    EACH(i, 2) values[l][i] = load_x(p, x_rows[i], k);
  }
}

INLINE void fetch_w(pair* values, const Gemm* p, const Offset* lines, int own, int end) {
  const KIndex k = decode_k(p, own, end);
  EACH(t, W_LOADS) values[t] = load_w(p, lines[t], k);
}

INLINE void fill_b_tile(__local BTile* b_tile, const LoadSlot slot, const pair* values) {
  EACH(t, W_LOADS) {
    // The swizzle repeats after eight lines.
    const int line = slot.line + t * LINES % 8, rest = t * LINES / 8 * 8;
    set_b_tile(b_tile, swizzled_offset(line, slot.k) + rest * TILE_K, values[t]);
  }
  fence_b_tile();
}

INLINE void fill_fragment(AFragment* fragment, const Gemm* p, pair values[FRAGMENT_K][2]) {
  EACH(l, FRAGMENT_K)
    EACH(i, 2) set_fragment(fragment, i, l, signed_x(p, values[l][i]));
}

KERNEL complex_conv_mma(GEMM_PARAMETERS) {
  __local BTile b_tiles[2] B_TILE_ALIGNED;
  const Gemm gemm = GEMM, *const p = &gemm;
  const TileOrigin origin = tile_origin(p, TILE_N);
  const LoadSlot slot = load_slot(TILE_K, W_K_LANES);
  const int m = origin.m + local_id() / WARP_SIZE * MMA_M;
  const int leads = GROUP_SIZE > WARP_GROUP_SIZE && local_id() / WARP_GROUP_SIZE % 2 == 0;

  MIndex x_rows[2];
  Offset w_columns[W_LOADS];
  EACH(i, 2) x_rows[i] = decode_m(p, origin.group, m + fragment_row(i));
  EACH(t, W_LOADS) w_columns[t] = decode_n(p, origin.group, origin.n + slot.line + t * LINES);
  pair x_next[FRAGMENT_K][2], w_next[W_LOADS];
  fetch_w(w_next, p, w_columns, origin.start + slot.k, origin.end);
  fetch_x(x_next, p, x_rows, origin.start, origin.end);
  if (leads) {
    fill_b_tile(b_tiles, slot, w_next);
    fetch_w(w_next, p, w_columns, origin.start + TILE_K + slot.k, origin.end);
  }

  Accumulators sums;
  EACH(k, ACCUMULATORS) sums.total.of[0][k] = sums.total.of[1][k] = 0;
  int next = origin.start, buffer = 0;
  NO_UNROLL  // with its exit in the middle, this loop makes NVIDIA's compiler hang
  do {
    next += TILE_K;
    AFragment fragment;
    if (!leads) fill_fragment(&fragment, p, x_next), fill_b_tile(b_tiles + buffer, slot, w_next);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (leads)
      fill_fragment(&fragment, p, x_next), fill_b_tile(b_tiles + (buffer ^ 1), slot, w_next);
    start_mma(&sums, &fragment, b_tiles + buffer);
    fetch_x(x_next, p, x_rows, next, origin.end);
    fetch_w(w_next, p, w_columns, next + leads * TILE_K + slot.k, origin.end);
    finish_mma(&sums, &fragment);
    buffer ^= 1;
  } while (next < origin.end);

  const Target target = target_of(p, origin.group, origin.split);
  pair results[TILE_N / 4][2];
  EACH(j, TILE_N / 4)
    EACH(i, 2) results[j][i] = signed_sum(p, accumulator_at(&sums, i, j));
  if (takes_bias(p, &target)) {
    EACH(j, TILE_N / 4) {
      const pair bias = bias_of(p, &target, min(origin.n + fragment_column(j), n_count - 1));
      EACH(i, 2) results[j][i] += bias;
    }
  }
  EACH(i, 2) {
    if (m + fragment_row(i) >= m_count) continue;
    const Offset at = target_offset(p, &target, m + fragment_row(i));
    EACH(j, TILE_N / 4) {
      const int n = origin.n + fragment_column(j);
      if (n < n_count) store_result(&target, at, n, results[j][i]);
    }
  }
}
