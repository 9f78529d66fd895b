// Positions in several arrays at once. Constant: EACH_ARRAY, which names them.

// A position in each of the arrays, in elements.
#define OFFSET(array) index array;
typedef struct {
  EACH_ARRAY(OFFSET)
} Offsets;

typedef struct {
  index size;
  Offsets stride;
} Axis;

#define ADVANCE(array) from.array += count * stride.array;
INLINE Offsets advance(Offsets from, Offsets stride, index count) {
  EACH_ARRAY(ADVANCE)
  return from;
}

// The offsets of element `flat`, in row-major order, of the block that `axes` span.
INLINE Offsets unravel(Offsets from, const Axis* axes, const int rank, index flat) {
  UNROLL
  for (int a = rank - 1; a > 0; a--) {
    const index outer = (PASTE(u, INDEX))flat / (PASTE(u, INDEX))axes[a].size;
    from = advance(from, axes[a].stride, flat - outer * axes[a].size);
    flat = outer;
  }
  return advance(from, axes[0].stride, flat);
}
