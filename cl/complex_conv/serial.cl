// The implicit GEMM on a CPU.
//
// A work-item computes TILE_M values of m, as PACKS packs, by `tile_n` values of n, at most TILE_N.
// It packs x for TILE_K values of k at a time. The micro-kernel keeps the accumulators of ITEM_N
// values of n in registers, and reads w in place.
//
// Gauss's trick (3M) takes three real GEMMs in place of four: of the real parts, of the imaginary
// parts, and of the sums of both. Each is a pass of its own, whose plane of the packed x stays in
// the L1 cache.

#define PACKS (TILE_M / VECTOR)
#define PASSES (PRODUCTS == ALL_PRODUCTS ? 3 : 1)
#define BOTH_PARTS 2
#define LINE_ELEMENTS (64 / (int)sizeof(pair))  // in a cache line
#define PADDED_N (CEIL_DIV(TILE_N, ITEM_N) * ITEM_N)

INLINE int x_part(int pass) { return PASSES > 1 ? pass : uses_second(PRODUCTS, 1); }
INLINE int w_part(int pass) { return PASSES > 1 ? pass : uses_first(PRODUCTS, 1); }

typedef pack Line[PACKS];

// Adds `k_live` values of k to the first `packs` packs of ITEM_N rows of `totals`.
INLINE void micro_kernel(Line* totals, const Line* plane, const Offset* w_offsets, int k_live,
                         const int packs, const int part, const Gemm* p, int group, int n,
                         bool is_first) {
  const __global real *re[ITEM_N], *im[ITEM_N];
  pack sums[ITEM_N][PACKS];
  EACH(i, ITEM_N) {
    const Offset at = decode_n(p, group, n + i);
    re[i] = p->w.re + (W_PARTS == 1 ? 2 * (long)at.x : at.x);
    im[i] = W_PARTS == 1 ? re[i] + 1 : p->w.im + at.y;
    EACH(j, PACKS) sums[i][j] = 0;
  }
  for (int l = 0; part == 0 && l < k_live; l += LINE_ELEMENTS) {  // for the next call
    const long ahead = w_offsets[l].x + (long)ITEM_N * p->w_n.x;
    EACH(i, ITEM_N) prefetch_line(re[i] + (W_PARTS == 1 ? 2 * ahead : ahead));
  }
  NO_UNROLL
  for (int l = 0; l < k_live; l++) {
    const long to_re = W_PARTS == 1 ? 2 * (long)w_offsets[l].x : w_offsets[l].x;
    const long to_im = W_PARTS == 1 ? to_re : w_offsets[l].y;
    EACH(i, ITEM_N) {
      const real w = part == BOTH_PARTS ? re[i][to_re] + im[i][to_im]
                     : part             ? im[i][to_im]
                                        : re[i][to_re];
      EACH(j, PACKS) {
        if (j < packs) sums[i][j] = fma(plane[l][j], (pack)w, sums[i][j]);
      }
    }
  }
  EACH(i, ITEM_N)
    EACH(j, PACKS) {
      if (j < packs) totals[i][j] = is_first ? sums[i][j] : totals[i][j] + sums[i][j];
    }
}

INLINE Complex combined(pack first, pack second, pack third) {
  if (PASSES > 1) return complex_of(first - second, third - first - second);
  return complex_of(PRODUCTS == PRODUCT_OF(1, 1) ? -first : first, first);
}

KERNEL complex_conv_serial(GEMM_PARAMETERS, int tile_n, OFFSET_PARAMETERS_2(x_low),
                           OFFSET_PARAMETERS_2(x_high)) {
  Line packed_x[PASSES][TILE_K], totals[PASSES][PADDED_N];
  Offset w_offsets[TILE_K];
  InputLanes lanes[PACKS];
  const Gemm gemm = GEMM, *const p = &gemm;
  const TileOrigin origin = tile_origin(p, tile_n);
  const int live = min(tile_n, n_count - origin.n);
  const int packs = m_count - origin.m <= VECTOR ? 1 : PACKS;
  NO_UNROLL
  for (int j = 0; j < packs; j++)
    find_input_lanes(lanes + j, p, origin.group, origin.m + j * VECTOR);

  for (int first = origin.start; first == origin.start || first < origin.end; first += TILE_K) {
    const int k_live = min(TILE_K, origin.end - first);
    for (int l = 0; l < k_live; l++) {
      const KIndex k = decode_k(p, first + l, origin.end);
      w_offsets[l] = k.w;
      NO_UNROLL
      for (int j = 0; j < packs; j++) {
        const Complex z = load_lanes(p, lanes + j, k, OFFSET_2(x_low), OFFSET_2(x_high));
        EACH(pass, PASSES) {
          packed_x[pass][l][j] = x_part(pass) == BOTH_PARTS ? z.x + z.y : x_part(pass) ? z.y : z.x;
        }
      }
    }
    EACH(pass, PASSES) {
      for (int i = 0; i < live; i += ITEM_N) {
        if (packs == 1) {
          micro_kernel(totals[pass] + i, packed_x[pass], w_offsets, k_live, 1, w_part(pass), p,
                       origin.group, origin.n + i, first == origin.start);
        } else {
          micro_kernel(totals[pass] + i, packed_x[pass], w_offsets, k_live, PACKS, w_part(pass), p,
                       origin.group, origin.n + i, first == origin.start);
        }
      }
    }
  }

  const Target target = target_of(p, origin.group, origin.split);
  OutputLanes outputs[PACKS];
  NO_UNROLL
  for (int j = 0; j < packs; j++) find_output_lanes(outputs + j, p, &target, origin.m + j * VECTOR);
  for (int i = 0; i < live; i++) {
    const pair bias = bias_of(p, &target, origin.n + i);
    NO_UNROLL
    for (int j = 0; j < packs; j++) {
      const Complex z =
          combined(totals[0][i][j], totals[1 % PASSES][i][j], totals[2 % PASSES][i][j]);
      store_lanes(&target, outputs + j, origin.n + i,
                  complex_of(z.x + bias.x, fma(z.y, (pack)y_sign, (pack)bias.y)));
    }
  }
}
