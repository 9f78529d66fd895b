// Loads and stores of the implicit GEMM on a CPU, where the SIMD lanes of a pack are consecutive m.
//
// Constant: MASK, the integer type that is as wide as `real`.

typedef PACK_OF(int) ints;

typedef union {
  ints whole;
  int part[VECTOR];
} IntParts;

typedef struct {
  Offset x[VECTOR];
  IntParts pixels[RANK];
  bool is_contiguous;  // the lanes are consecutive in x
} InputLanes;

INLINE bool follows(Offset at, Offset first, int lane) {
  return (at.x == first.x + lane) & (at.y == first.y + lane);
}

INLINE void find_input_lanes(InputLanes* lanes, const Gemm* p, int group, int first) {
  bool is_contiguous = true;
  NO_UNROLL
  for (int lane = 0; lane < VECTOR; lane++) {
    const MIndex m = decode_m(p, group, first + lane);
    lanes->x[lane] = m.x;
    EACH(along, RANK) lanes->pixels[along].part[lane] = m.pixel.of[along];
    is_contiguous &= follows(m.x, lanes->x[0], lane) | (first + lane >= p->m_axes.count);
  }
  lanes->is_contiguous = is_contiguous;
}

// Contiguous lanes take a vector load if they lie within [low, high], the offsets that x's own
// elements span. Others are gathered.
INLINE Complex load_lanes(const Gemm* p, const InputLanes* lanes, const KIndex k, Offset low,
                          Offset high) {
  IntParts inside = {(ints)-1};
  EACH(along, RANK) {
    const ints at = lanes->pixels[along].whole + k.pixel.of[along];
    inside.whole &= AS_PACK(uint, at) < (uint)p->image.of[along];
  }
  const Offset first = lanes->x[0] + k.x, last = first + (VECTOR - 1);
  const bool fits = first.x >= low.x && last.x <= high.x &&
                    (X_PARTS == 1 || (first.y >= low.y && last.y <= high.y));
  Complex z;
  if (lanes->is_contiguous && fits && X_PARTS == 1) {
    const __global real* const start = p->x.re + 2 * (long)first.x;
    z = deinterleaved(LOAD_PACK(start), LOAD_PACK(start + VECTOR));
    // The next tile along M is likely to be this core's too.
    prefetch_line(start + 2 * TILE_M), prefetch_line(start + 2 * TILE_M + VECTOR);
  } else if (lanes->is_contiguous && fits) {
    z = complex_of(LOAD_PACK(p->x.re + first.x), LOAD_PACK(p->x.im + first.y));
  } else {
    union {
      pair part[VECTOR];
      pack halves[2];
    } gathered;
    EACH(lane, VECTOR) {
      gathered.part[lane] =
          element_of(&p->x, X_PARTS, 0, (lanes->x[lane] + k.x) & (index)inside.part[lane]);
    }
    z = deinterleaved(gathered.halves[0], gathered.halves[1]);
  }
  const PACK_OF(MASK) mask = CONVERT_PACK(MASK, inside.whole);
  return complex_of(select((pack)0, z.x, mask), select((pack)0, z.y * p->x_sign, mask));
}

typedef struct {
  Offset at[VECTOR];
  int live;
  bool is_contiguous;  // all of them exist, and are consecutive in the target
} OutputLanes;

INLINE void find_output_lanes(OutputLanes* outputs, const Gemm* p, const Target* target,
                              int first) {
  outputs->live = min(p->m_axes.count - first, VECTOR);
  bool is_contiguous = outputs->live == VECTOR;
  NO_UNROLL
  for (int lane = 0; lane < outputs->live; lane++) {
    outputs->at[lane] = target_offset(p, target, first + lane);
    is_contiguous &= follows(outputs->at[lane], outputs->at[0], lane);
  }
  outputs->is_contiguous = is_contiguous;
}

INLINE void store_lanes(const Target* target, const OutputLanes* outputs, int n, Complex z) {
  if (!outputs->is_contiguous || ADDS || PRODUCTS != ALL_PRODUCTS) {
    const PackParts x = {z.x}, y = {z.y};
    NO_UNROLL
    for (int lane = 0; lane < outputs->live; lane++) {
      store_result(target, outputs->at[lane], n, (pair)(x.part[lane], y.part[lane]));
    }
    return;
  }
  const Offset at = outputs->at[0] + (index)n * target->n_stride;
  if (Y_PARTS == 1) z = interleaved(z);
  __global real* const first = target->re + (Y_PARTS == 1 ? 2 * (long)at.x : at.x);
  STORE_PACK(z.x, first);
  STORE_PACK(z.y, Y_PARTS == 1 ? first + VECTOR : target->im + at.y);
}
