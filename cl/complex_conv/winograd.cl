// The implicit GEMM on a CPU, with Winograd's F(2, 3) along one or two axes that have three taps
// (Lavin and Gray, 2016). Along such an axis, a pair of results takes four products in place of
// six:
//
//   y0 = p0 + p1 + p2    p0 = (x0 - x2) w0    p1 = (x1 + x2) (w0 + w1 + w2) / 2
//   y1 = p1 - p2 - p3    p3 = (x1 - x3) w2    p2 = (x2 - x1) (w0 - w1 + w2) / 2
//
// Each result still depends on its own window alone, so a NaN does not spread. Here m counts the
// pairs, or squares of four, and k lacks those taps. As in serial.cl, each of the POINTS products
// is three real GEMMs. A work-item transforms w as it goes, and so needs no workspace.
//
// Constants: HAS_ROWS (there are two such axes), ROWS_ALONG and COLUMNS_ALONG (which of the image's
// they are).

#define PACKS (TILE_M / VECTOR)
#define PASSES 3
#define ROW_TAPS (HAS_ROWS ? 3 : 1)
#define ROW_POINTS (HAS_ROWS ? 4 : 1)
#define ROW_RESULTS (HAS_ROWS ? 2 : 1)
#if HAS_ROWS
#define POINTS 16
#else
#define POINTS 4
#endif
#define PADDED_N (CEIL_DIV(TILE_N, ITEM_N) * ITEM_N)

typedef struct {
  Offset x, w, y;  // from one tap or result to the next
  int step;        // the same in pixels of x
  int lone;        // the pixel at which a pair has no second result
} PairedAxis;

#define PAIRED_PARAMETERS(name)                                                         \
  X_PARAMETER(name##_x), W_PARAMETER(name##_w), Y_PARAMETER(name##_y), int name##_step, \
      int name##_lone
#define PAIRED(name) \
  {X_OFFSET(name##_x), W_OFFSET(name##_w), Y_OFFSET(name##_y), name##_step, name##_lone}

typedef pack Line[PACKS];

// The extra line keeps the planes in different sets of the cache.
typedef Line Plane[TILE_K + 1];

typedef union {
  PASTE(REAL, POINTS) whole;
  real part[POINTS];
} Points;

typedef Complex Results[PACKS][ROW_RESULTS][2];

INLINE void transform_x(Complex* x, const int stride) {
  const Complex x0 = x[0], x1 = x[stride], x2 = x[2 * stride], x3 = x[3 * stride];
  x[0] = complex_sub(x0, x2), x[stride] = complex_add(x1, x2);
  x[2 * stride] = complex_sub(x2, x1), x[3 * stride] = complex_sub(x1, x3);
}

// The two results take the places of the first two products.
INLINE void transform_products(Complex* p, const int stride) {
  p[0] = complex_add(p[0], complex_add(p[stride], p[2 * stride]));
  p[stride] = complex_sub(complex_sub(p[stride], p[2 * stride]), p[3 * stride]);
}

INLINE real tap_share(const int tap, const int point) {
  if (point == 0 || point == 3) return 3 * tap == 2 * point;
  return tap == 1 && point == 2 ? -0.5f : 0.5f;
}

INLINE void pack_x(Plane planes[PASSES][POINTS], int l, int j, const Gemm* p,
                   const InputLanes* lanes, KIndex k, const PairedAxis rows,
                   const PairedAxis columns, Offset low, Offset high) {
  Complex x[POINTS];
  NO_UNROLL
  for (int row = 0; row < ROW_POINTS; row++) {
    EACH(column, 4) {
      KIndex own = k;
      own.x += (index)column * columns.x;
      own.pixel.of[COLUMNS_ALONG] += column * columns.step;
      x[4 * row + column] = load_lanes(p, lanes, own, low, high);
    }
    transform_x(x + 4 * row, 1);
    k.x += rows.x;
    k.pixel.of[ROWS_ALONG] += rows.step;
  }
  EACH(column, 4) {
    if (HAS_ROWS) transform_x(x + column, 4);
    EACH(row, ROW_POINTS) {
      const int point = 4 * row + column;
      planes[0][point][l][j] = x[point].x, planes[1][point][l][j] = x[point].y;
      planes[2][point][l][j] = x[point].x + x[point].y;
    }
  }
}

INLINE void pack_w(Points packed[PASSES][TILE_K][ITEM_N], const Gemm* p, int group, int n,
                   const Offset* offsets, int k_live, const PairedAxis rows,
                   const PairedAxis columns) {
  NO_UNROLL
  for (int i = 0; i < ITEM_N; i++) {
    const Offset line = decode_n(p, group, n + i);
    NO_UNROLL
    for (int l = 0; l < k_live; l++) {
      Points re = {0}, im = {0};
      const long ahead = line.x + offsets[l].x + (long)ITEM_N * p->w_n.x;
      prefetch_line(p->w.re + (W_PARTS == 1 ? 2 * ahead : ahead));
      EACH(row, ROW_TAPS)
        EACH(column, 3) {
          const pair w = element_of(&p->w, W_PARTS, line + offsets[l],
                                    (index)row * rows.w + (index)column * columns.w);
          Points shares;
          EACH(point, POINTS) {
            shares.part[point] =
                (HAS_ROWS ? tap_share(row, point / 4) : 1) * tap_share(column, point % 4);
          }
          re.whole = fma(shares.whole, (PASTE(REAL, POINTS))w.x, re.whole);
          im.whole = fma(shares.whole, (PASTE(REAL, POINTS))w.y, im.whole);
        }
      packed[0][l][i] = re, packed[1][l][i] = im;
      packed[2][l][i].whole = re.whole + im.whole;
    }
  }
}

// One real GEMM, for the first `packs` packs of ITEM_N values of n.
INLINE void micro_kernel(Line* products, const Line* plane, const real* w, int k_live,
                         const int packs) {
  pack sums[ITEM_N][PACKS];
  EACH(i, ITEM_N)
    EACH(j, PACKS) sums[i][j] = 0;
  NO_UNROLL
  for (int l = 0; l < k_live; l++, w += ITEM_N * POINTS) {
    EACH(i, ITEM_N)
      EACH(j, PACKS) {
        if (j < packs) sums[i][j] = fma(plane[l][j], (pack)w[i * POINTS], sums[i][j]);
      }
  }
  EACH(i, ITEM_N)
    EACH(j, PACKS) {
      if (j < packs) products[i][j] = sums[i][j];
    }
}

INLINE void add_products(Complex totals[ROW_RESULTS][2], Line products[PASSES][POINTS][ITEM_N],
                         int i, int j, bool is_first) {
  Complex z[POINTS];
  EACH(row, ROW_POINTS) {
    EACH(column, 4) {
      const int point = 4 * row + column;
      const pack first = products[0][point][i][j], second = products[1][point][i][j];
      z[point] = complex_of(first - second, products[2][point][i][j] - first - second);
    }
    transform_products(z + 4 * row, 1);
  }
  EACH(column, 2) {
    if (HAS_ROWS) transform_products(z + column, 4);
    EACH(row, ROW_RESULTS) {
      const Complex term = z[4 * row + column];
      totals[row][column] = is_first ? term : complex_add(totals[row][column], term);
    }
  }
}

// For one pack, and `live` values of n from `n` on.
INLINE void store_pairs(Results* totals, int j, const Gemm* p, const TileOrigin origin, int live,
                        const InputLanes* lanes, const PairedAxis rows, const PairedAxis columns) {
  const Target target = target_of(p, origin.group, 0);
  OutputLanes outputs;
  find_output_lanes(&outputs, p, &target, origin.m + j * VECTOR);
  for (int i = 0; i < live; i++) {
    const pair bias = bias_of(p, &target, origin.n + i);
    NO_UNROLL
    for (int row = 0; row < ROW_RESULTS; row++) {
      union {
        pack halves[2];
        pair part[VECTOR];
      } values[2];
      EACH(column, 2) {
        const Complex z = totals[i][j][row][column];
        const Complex mixed =
            interleaved(complex_of(z.x + bias.x, fma(z.y, (pack)p->y_sign, (pack)bias.y)));
        values[column].halves[0] = mixed.x, values[column].halves[1] = mixed.y;
      }
      NO_UNROLL
      for (int lane = 0; lane < outputs.live; lane++) {
        if (row && lanes->pixels[ROWS_ALONG].part[lane] == rows.lone) continue;
        const Offset at = outputs.at[lane] + (index)row * rows.y;
        store_result(&target, at, origin.n + i, values[0].part[lane]);
        if (lanes->pixels[COLUMNS_ALONG].part[lane] == columns.lone) continue;
        store_result(&target, at + columns.y, origin.n + i, values[1].part[lane]);
      }
    }
  }
}

KERNEL complex_conv_winograd(GEMM_PARAMETERS, int tile_n, OFFSET_PARAMETERS_2(x_low),
                             OFFSET_PARAMETERS_2(x_high), PAIRED_PARAMETERS(rows),
                             PAIRED_PARAMETERS(columns)) {
  Plane packed_x[PASSES][POINTS];
  Points packed_w[PASSES][TILE_K][ITEM_N];
  Line products[PASSES][POINTS][ITEM_N];
  Results totals[PADDED_N];
  Offset w_offsets[TILE_K];
  InputLanes lanes[PACKS];
  const Gemm gemm = GEMM, *const p = &gemm;
  const PairedAxis rows = PAIRED(rows), columns = PAIRED(columns);
  const TileOrigin origin = tile_origin(p, tile_n);
  const int live = min(tile_n, n_count - origin.n);
  const int packs = min(CEIL_DIV(m_count - origin.m, VECTOR), PACKS);
  NO_UNROLL
  for (int j = 0; j < packs; j++)
    find_input_lanes(lanes + j, p, origin.group, origin.m + j * VECTOR);

  for (int first = 0; first < k_count; first += TILE_K) {
    const int k_live = min(TILE_K, k_count - first);
    for (int l = 0; l < k_live; l++) {
      const KIndex k = decode_k(p, first + l, k_count);
      w_offsets[l] = k.w;
      NO_UNROLL
      for (int j = 0; j < packs; j++) {
        pack_x(packed_x, l, j, p, lanes + j, k, rows, columns, OFFSET_2(x_low), OFFSET_2(x_high));
      }
    }
    for (int n = 0; n < live; n += ITEM_N) {
      pack_w(packed_w, p, origin.group, origin.n + n, w_offsets, k_live, rows, columns);
      NO_UNROLL
      for (int plane = 0; plane < PASSES * POINTS; plane++) {
        const int pass = plane / POINTS, point = plane % POINTS;
        const real* const w = (const real*)packed_w[pass] + point;
        EACH(last, PACKS) {
          if (packs == last + 1)
            micro_kernel(products[pass][point], packed_x[pass][point], w, k_live, last + 1);
        }
      }
      NO_UNROLL
      for (int i = 0; i < ITEM_N; i++) {
        NO_UNROLL
        for (int j = 0; j < packs; j++) add_products(totals[n + i][j], products, i, j, first == 0);
      }
    }
  }

  NO_UNROLL
  for (int j = 0; j < packs; j++) store_pairs(totals, j, p, origin, live, lanes + j, rows, columns);
}
