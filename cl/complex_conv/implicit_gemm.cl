// A convolution as an implicit GEMM: the im2col matrix of x is never stored. In each group:
//
//   y[m, n] = bias[n] + sum over k of x[m, k] w[k, n]
//
// In the forward pass M counts the output pixels, N the output channels, and K the input channels
// and filter taps. x's image has RANK axes, two or three, and m and k are flat indices into one
// more. Each of those has strides in the arrays, and steps through the image, outside of which x is
// zero. The planner's problem.py writes the forward pass and each gradient in this form. With
// split-K, several work-groups share a tile, each with its own range of k.
//
// Constants: X_PARTS, W_PARTS and Y_PARTS are 1 for a complex array and 2 for a pair of real ones;
// X_PARTS 0 means that x is all ones. X_STRIDES, W_STRIDES and Y_STRIDES are 2 if a pair's arrays
// have different strides, and otherwise 1. CONJUGATES says that a sign may be -1. PRODUCTS is as
// complex_fma_of takes it, with w as the first factor. A work-group's tile has TILE_M values of m
// in each of TILE_GROUPS groups.

// Counts elements of the real part's array, and of the imaginary part's if there is one.
typedef PASTE(INDEX, 2) Offset;

// `each` of a name for every axis of the image, and for every axis of M or K.
#if RANK == 2
#define PER_IMAGE_AXIS(each, name) each(name##0), each(name##1)
#define PER_AXIS(each, name) each(name##0), each(name##1), each(name##2)
#else
#define PER_IMAGE_AXIS(each, name) each(name##0), each(name##1), each(name##2)
#define PER_AXIS(each, name) each(name##0), each(name##1), each(name##2), each(name##3)
#endif
#define INNER RANK  // the last axis of M or K

typedef struct {
  int of[RANK + 1];
} Index;

typedef struct {
  int of[RANK];
} Pixel;

typedef struct {
  int count;
  Divisor size[RANK];  // of all but the first
  Index steps[RANK];   // along each axis of the image
} Axes;

INLINE Index unflatten(uint flat, const Axes axes) {
  Index at;
  EACH(back, RANK) {
    const Divisor size = axes.size[RANK - 1 - back];
    const uint rest = quotient(flat, size);
    at.of[RANK - back] = flat - rest * size.size;
    flat = rest;
  }
  at.of[0] = flat;
  return at;
}

INLINE Pixel pixel_at(const Index at, const Axes axes, Pixel from) {
  EACH(along, RANK)
    EACH(axis, RANK + 1) from.of[along] += at.of[axis] * axes.steps[along].of[axis];
  return from;
}

typedef struct {
  Offset of[RANK + 1];
} Strides;

INLINE Offset offset_to(const Index at, const Strides strides) {
  Offset offset = 0;
  EACH(axis, RANK + 1) offset += (index)at.of[axis] * strides.of[axis];
  return offset;
}

typedef struct {
  __global real *re, *im;
  Offset start, group;
  Strides own;  // along M in x and y, and along K in w
} Operand;

typedef struct {
  Operand x;
  Strides x_k;
  Operand w;
  Offset w_n;
  Operand y;
  Offset y_n;
  Axes m_axes, k_axes;
  int groups, n_count;
  Pixel origin, image;  // where m = k = 0 lies in x's image, and that image's size
  int split_size;       // the values of k in one split
  real x_sign, y_sign;  // of the imaginary parts: -1 conjugates
  // The split-K workspace, for every split but the first. It is packed, with N or M innermost.
  __global real* partials;
  int splits, n_inner;
  const __global real *bias_re, *bias_im;
  Offset bias_start, bias_stride;
  int has_bias;
} Gemm;

#define OFFSET_PARAMETERS_1(name) index name
#define OFFSET_PARAMETERS_2(name) index name, index name##_imag
#define OFFSET_1(name) (Offset)(name)
#define OFFSET_2(name) (Offset)(name, name##_imag)
#define OPERAND_PARAMETERS(each, name) each(name##_start), each(name##_group), PER_AXIS(each, name)
#define OPERAND(each, name)                                                                   \
  {                                                                                           \
    START(name##_re, real), START(name##_im, real), each(name##_start), each(name##_group), { \
      {                                                                                       \
        PER_AXIS(each, name)                                                                  \
      }                                                                                       \
    }                                                                                         \
  }
#define X_OFFSET PASTE(OFFSET_, X_STRIDES)
#define W_OFFSET PASTE(OFFSET_, W_STRIDES)
#define Y_OFFSET PASTE(OFFSET_, Y_STRIDES)
#define X_PARAMETER PASTE(OFFSET_PARAMETERS_, X_STRIDES)
#define W_PARAMETER PASTE(OFFSET_PARAMETERS_, W_STRIDES)
#define Y_PARAMETER PASTE(OFFSET_PARAMETERS_, Y_STRIDES)

#define INT_PARAMETER(name) int name
#define ITSELF(name) name
#define DIVISOR_PARAMETERS(name) int name, int name##_multiplier, int name##_shift
#define DIVISOR(name) {name, name##_multiplier, name##_shift}
#define STEPS_PARAMETERS(name) PER_AXIS(INT_PARAMETER, name##_)
#define STEPS(name)             \
  {                             \
    {                           \
      PER_AXIS(ITSELF, name##_) \
    }                           \
  }
#define AXES_PARAMETERS(name)                                \
  int name, PER_IMAGE_AXIS(DIVISOR_PARAMETERS, name##_size), \
      PER_IMAGE_AXIS(STEPS_PARAMETERS, name##_step)
#define AXES(name)                                                                       \
  {                                                                                      \
    name, {PER_IMAGE_AXIS(DIVISOR, name##_size)}, { PER_IMAGE_AXIS(STEPS, name##_step) } \
  }

#define GEMM_PARAMETERS                                                                         \
  UNALIASED_INPUT(x_re), UNALIASED_INPUT(x_im), UNALIASED_INPUT(w_re), UNALIASED_INPUT(w_im),   \
      OUTPUT(y_re), OUTPUT(y_im), OUTPUT(partials), UNALIASED_INPUT(bias_re),                   \
      UNALIASED_INPUT(bias_im), OPERAND_PARAMETERS(X_PARAMETER, x), PER_AXIS(X_PARAMETER, x_k), \
      OPERAND_PARAMETERS(W_PARAMETER, w), W_PARAMETER(w_n), OPERAND_PARAMETERS(Y_PARAMETER, y), \
      Y_PARAMETER(y_n), AXES_PARAMETERS(m_count), AXES_PARAMETERS(k_count), int groups,         \
      int n_count, PER_IMAGE_AXIS(INT_PARAMETER, origin), PER_IMAGE_AXIS(INT_PARAMETER, image), \
      int split_size, real x_sign, real y_sign, int splits, int n_inner,                        \
      OFFSET_PARAMETERS_2(bias_start), OFFSET_PARAMETERS_2(bias_stride), int has_bias

#define GEMM                           \
  {OPERAND(X_OFFSET, x),               \
   {{PER_AXIS(X_OFFSET, x_k)}},        \
   OPERAND(W_OFFSET, w),               \
   W_OFFSET(w_n),                      \
   OPERAND(Y_OFFSET, y),               \
   Y_OFFSET(y_n),                      \
   AXES(m_count),                      \
   AXES(k_count),                      \
   groups,                             \
   n_count,                            \
   {{PER_IMAGE_AXIS(ITSELF, origin)}}, \
   {{PER_IMAGE_AXIS(ITSELF, image)}},  \
   split_size,                         \
   x_sign,                             \
   y_sign,                             \
   START(partials, real),              \
   splits,                             \
   n_inner,                            \
   START(bias_re, const real),         \
   START(bias_im, const real),         \
   OFFSET_2(bias_start),               \
   OFFSET_2(bias_stride),              \
   has_bias}

// Where a work-group's tile starts, and its split's range of k, [start, end).
typedef struct {
  int n, m, group, split, start, end;
} TileOrigin;

// Neighbouring work-groups share x, and then w.
INLINE TileOrigin tile_origin(const Gemm* p, uint tile_n) {
  const uint n_tiles = CEIL_DIV((uint)p->n_count, tile_n), rest = group_id() / n_tiles;
  const uint m_tiles = CEIL_DIV((uint)p->m_axes.count, TILE_M);
  const uint group_tiles = CEIL_DIV((uint)p->groups, TILE_GROUPS),
             split = rest / m_tiles / group_tiles;
  const int start = split * p->split_size;
  const TileOrigin origin = {group_id() % n_tiles * tile_n,
                             rest % m_tiles * TILE_M,
                             rest / m_tiles % group_tiles * TILE_GROUPS,
                             split,
                             start,
                             start + min(p->split_size, p->k_axes.count - start)};
  return origin;
}
