// The epilogue of the implicit GEMM. The first split stores to y and adds the bias. The others
// store to the split-K workspace, `partials`.
//
// Constant: ADDS, for a launch that adds to what is in y. A launch writes only the parts, real or
// imaginary, that its PRODUCTS belong to.

typedef struct {
  __global real *re, *im;
  Offset start, n_stride;
  bool is_y, adds;
  int first_n;  // the group's first output channel, among those of all groups
} Target;

// If y is a pair of arrays, the workspace has all real parts of a split, and then its imaginary
// parts.
INLINE Target target_of(const Gemm* p, int group, int split) {
  Target target = {p->y.re,
                   p->y.im,
                   p->y.start + (index)group * p->y.group,
                   p->y_n,
                   split == 0,
                   ADDS && split == 0,
                   group * p->n_count};
  if (split == 0) return target;
  const index in_group = (index)p->n_count * p->m_axes.count, all = in_group * p->groups;
  target.re = target.im = p->partials;
  target.start = (split - 1) * Y_PARTS * all + group * in_group + (Offset)(0, all);
  target.n_stride = p->n_inner ? 1 : p->m_axes.count;
  return target;
}

INLINE Offset target_offset(const Gemm* p, const Target* target, int m) {
  if (!target->is_y) return target->start + (index)m * (p->n_inner ? p->n_count : 1);
  return target->start + offset_to(unflatten(m, p->m_axes), p->y.own);
}

INLINE bool takes_bias(const Gemm* p, const Target* target) {
  return !target->adds && p->has_bias && target->is_y;
}

INLINE pair bias_of(const Gemm* p, const Target* target, int n) {
  if (!takes_bias(p, target)) return 0;
  const Offset at = p->bias_start + (index)(target->first_n + n) * p->bias_stride;
  return (pair)(p->bias_re[at.x], p->bias_im[at.y]);
}

INLINE pair signed_sum(const Gemm* p, pair sum) {
  return CONJUGATES ? (pair)(sum.x, sum.y * p->y_sign) : sum;
}

INLINE void store_result(const Target* target, Offset m, int n, pair value) {
  const Offset at = (index)n * target->n_stride;
  const bool adds = target->adds;
  __global pair* const whole = (__global pair*)target->re + m.x + at.x;
  if (Y_PARTS == 1 && PRODUCTS == ALL_PRODUCTS) {
    *whole = adds ? *whole + value : value;
    return;
  }
  __global real* const re = Y_PARTS == 1 ? (__global real*)whole : target->re + m.x + at.x;
  __global real* const im = Y_PARTS == 1 ? re + 1 : target->im + m.y + at.y;
  if (has_part(PRODUCTS, 0)) *re = adds ? *re + value.x : value.x;
  if (has_part(PRODUCTS, 1)) *im = adds ? *im + value.y : value.y;
}
