// The operands of a batched CGEMM, with one complex matrix product at each mode:
//
//   c[mode, m, n] = sum over k of a[mode, m, k] b[mode, k, n]
//
// It applies the weight, forward and backward, and forms the weight's gradient. A mode is a flat
// index into up to four axes. With split-K, each split has a c of its own.
//
// Constants: CONJUGATE_A, CONJUGATE_B.

typedef struct {
  index modes;
  uint inner_modes[3];  // the sizes of all their axes but the first
  index m_count, n_count, k_count;
  index split_size;  // the values of k in one split
} Sizes;

// `outer` and `inner` are the strides of m and k in a, of n and k in b, and of m and n in c.
typedef struct {
  index start, mode[4], outer, inner;
} Strides;

#define SIZES_PARAMETERS                                                               \
  index modes, index modes1, index modes2, index modes3, index m_count, index n_count, \
      index k_count, index split_size
#define SIZES {modes, {modes1, modes2, modes3}, m_count, n_count, k_count, split_size}
#define STRIDES_PARAMETERS(name)                                                  \
  index name##_start, index name##_mode0, index name##_mode1, index name##_mode2, \
      index name##_mode3, index name##_outer, index name##_inner
#define STRIDES(name)                                        \
  {name##_start,                                             \
   {name##_mode0, name##_mode1, name##_mode2, name##_mode3}, \
   name##_outer,                                             \
   name##_inner}
#define CGEMM_PARAMETERS                                                                      \
  UNALIASED_INPUT(a), UNALIASED_INPUT(b), OUTPUT(c), SIZES_PARAMETERS, STRIDES_PARAMETERS(a), \
      STRIDES_PARAMETERS(b), STRIDES_PARAMETERS(c), index split_stride

// The offset of a mode, or of the last one if it does not exist.
INLINE index mode_start(const Sizes sizes, const Strides strides, index mode) {
  mode = min(mode, sizes.modes - 1);
  return strides.start + offset_of_mode(mode, sizes.inner_modes, strides.mode, 4);
}

// Where a work-group's tile starts.
typedef struct {
  index mode, row, column, split;
} TileOrigin;

// Neighbouring groups share a's rows, and then the cache lines that hold neighbouring modes.
INLINE TileOrigin tile_origin(const Sizes sizes, uint tile_modes, uint tile_m, uint tile_n) {
  const uint n_tiles = CEIL_DIV(sizes.n_count, tile_n);
  const uint mode_tiles = CEIL_DIV(sizes.modes, tile_modes),
             m_tiles = CEIL_DIV(sizes.m_count, tile_m);
  const uint rest = group_id() / n_tiles / mode_tiles;
  const TileOrigin origin = {(index)(group_id() / n_tiles % mode_tiles) * tile_modes,
                             (index)(rest % m_tiles) * tile_m,
                             (index)(group_id() % n_tiles) * tile_n, rest / m_tiles};
  return origin;
}
