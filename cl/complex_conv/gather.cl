// Finds and loads the operands of the implicit GEMM: im2col on the fly. An m or n past the end
// repeats the last.
//
// Constants: PADDED says that some x lies outside the image. FLAT_K_IN_X and FLAT_K_IN_W say that
// K's axes act as one in that operand. K_TAPS or M_TAPS, if not 0, says that K or M spans a filter
// window of at most so many taps along each axis, up to AXIS_BITS.

// With such a window the bounds check is a bit mask: x[m, k] is inside the image if m and k have no
// bit in common. The index that spans the window has a bit for its tap along each axis. The other
// index has the bits of all the window's taps that lie outside the image.
#define HAS_WINDOW (K_TAPS || M_TAPS)
#define AXIS_BITS (31 / RANK)
#define K_PAST_END 0x80000000u  // every m has this bit, so a k that has it is never loaded

INLINE int4 as_vector(const Index at) {
  return (int4)(at.of[0], at.of[1], at.of[2], RANK > 2 ? at.of[INNER] : 0);
}

INLINE uint tap_bits(const Index at, const Axes window) {
  uint bits = 0;
  EACH(along, RANK) {
    // One axis at most moves in each direction. Written as a loop, this choice makes NVIDIA's
    // assembler put the next loads before the MMAs, which costs 15%.
    const int4 steps = as_vector(window.steps[along]), own = as_vector(at);
    const int tap = steps.x ? own.x : steps.y ? own.y : steps.z ? own.z : steps.w ? own.w : 0;
    bits |= 1u << (along * AXIS_BITS + tap);
  }
  return bits;
}

INLINE uint outside_bits(const Pixel image, const Pixel first, const Axes window) {
  uint bits = 0;
  EACH(along, RANK) {
    uint step = 0;
    EACH(axis, RANK + 1) step += window.steps[along].of[axis];
    EACH(tap, K_TAPS + M_TAPS) {
      bits |= (first.of[along] + tap * step >= image.of[along]) << (along * AXIS_BITS + tap);
    }
  }
  return bits;
}

typedef struct {
  Offset x;
  Pixel pixel;
  uint bits;
} MIndex;

INLINE MIndex decode_m(const Gemm* p, int group, int m) {
  const Index at = unflatten(min(m, p->m_axes.count - 1), p->m_axes);
  const Pixel pixel = pixel_at(at, p->m_axes, p->origin);
  const uint bits = M_TAPS ? tap_bits(at, p->m_axes) : outside_bits(p->image, pixel, p->k_axes);
  const MIndex found = {p->x.start + (index)group * p->x.group + offset_to(at, p->x.own), pixel,
                        bits | K_PAST_END};
  return found;
}

INLINE Offset decode_n(const Gemm* p, int group, int n) {
  return p->w.start + (index)group * p->w.group + (index)min(n, p->n_count - 1) * p->w_n;
}

// A k past the end is not `live`, and its x is zero. Its w is that of k = 0, which can make the sum
// NaN only where that is not finite anyway.
typedef struct {
  Offset x, w;
  Pixel pixel;  // relative to that of m
  uint bits;
  bool live;
} KIndex;

INLINE KIndex decode_k(const Gemm* p, int k, int end) {
  const int flat = k < end ? k : 0;
  const Index at = unflatten(flat, p->k_axes);
  const Pixel zero = {{0}};
  const uint bits = M_TAPS ? outside_bits(p->image, pixel_at(at, p->k_axes, p->origin), p->m_axes)
                           : tap_bits(at, p->k_axes);
  const KIndex found = {FLAT_K_IN_X ? (index)flat * p->x_k.of[INNER] : offset_to(at, p->x_k),
                        FLAT_K_IN_W ? (index)flat * p->w.own.of[INNER] : offset_to(at, p->w.own),
                        pixel_at(at, p->k_axes, zero), k < end ? bits : K_PAST_END, k < end};
  return found;
}

// `line`, the offset of m or n, goes into the pointer once. Each load adds only the offset of k.
INLINE pair element_of(const Operand* array, const int parts, Offset line, Offset k) {
  if (parts == 0) return (pair)(1, 0);
  if (parts == 1) return ((const __global pair*)array->re + line.x)[k.x];
  return (pair)((array->re + line.x)[k.x], (array->im + line.y)[k.y]);
}

// Without x_sign, so that nothing waits for the load until signed_x.
INLINE pair load_x(const Gemm* p, const MIndex m, const KIndex k) {
  const Pixel image = p->image;  // indexed through p, Intel's compiler would keep it in memory
  bool inside = true;
  EACH(along, RANK) inside &= (uint)(m.pixel.of[along] + k.pixel.of[along]) < image.of[along];
  pair value = 0;
  if (HAS_WINDOW ? !(m.bits & k.bits) : k.live & (inside | !PADDED))
    value = element_of(&p->x, X_PARTS, m.x, k.x);
  return (pair)(uses_second(PRODUCTS, 0) ? value.x : 0, uses_second(PRODUCTS, 1) ? value.y : 0);
}

INLINE pair signed_x(const Gemm* p, pair value) {
  return CONJUGATES ? (pair)(value.x, value.y * p->x_sign) : value;
}

INLINE pair load_w(const Gemm* p, Offset n, const KIndex k) {
  const pair value = element_of(&p->w, W_PARTS, n, k.w);
  return (pair)(uses_first(PRODUCTS, 0) ? value.x : 0, uses_first(PRODUCTS, 1) ? value.y : 0);
}

// A work-item's part when a work-group loads a tile of `tile_k` values of k by many lines, which
// are m or n. It has one k, in `line` and in every (GROUP_SIZE / tile_k)-th line after it.
// `k_lanes` neighbouring work-items have consecutive k in the same line.
typedef struct {
  int k, line;
} LoadSlot;

INLINE LoadSlot load_slot(const uint tile_k, const uint k_lanes) {
  const uint id = local_id() % GROUP_SIZE, lines = GROUP_SIZE / tile_k, rest = id / k_lanes;
  const LoadSlot slot = {id % k_lanes + rest / lines * k_lanes, rest % lines};
  return slot;
}
