// Batched dot products, for the sums that are no GEMMs: c[mode, i, j] = sum over k of a[mode, i, j,
// k] b[mode, i, j, k].
//
// They serve separable weights and their gradient. Without b they give the bias's gradient and the
// split-K reduction, and with K = 0 they write zeros. A team has one element of c.
//
// Constants: HAS_B, REAL_C (c takes the real part). The strides of k are separate arguments, and
// the two of Strides are those of i and j in every operand.

KERNEL spectral_dot(CGEMM_PARAMETERS, index a_k_stride, index b_k_stride) {
  TEAM_SCRATCH(scratch, 2, 2);
  const Sizes sizes = SIZES;
  const Strides a_strides = STRIDES(a), b_strides = STRIDES(b), c_strides = STRIDES(c);
  const index count = modes * m_count * n_count, number = (index)group_id() * TEAMS + team_id();
  const index element = min(number, count - 1);
  const index j = element % n_count, i = element / n_count % m_count,
              mode = element / n_count / m_count;
  const __global a_bits* const a =
      START(a, const a_bits) + mode_start(sizes, a_strides, mode) + i * a_outer + j * a_inner;
  const __global b_bits* const b =
      START(b, const b_bits) + mode_start(sizes, b_strides, mode) + i * b_outer + j * b_inner;

  pair sum = 0, compensation = 0;
  UNROLL_SOME
  for (index l = lane_id(); l < k_count; l += LANES) {
    pair term = a_load_pair(a + l * a_k_stride);
    if (CONJUGATE_A) term = pair_conj(term);
    if (HAS_B) {
      const pair factor = b_load_pair(b + l * b_k_stride);
      term = complex_mul(term, CONJUGATE_B ? pair_conj(factor) : factor);
    }
    complex_kahan_add(&sum, &compensation, term);
  }
  real parts[4] = {sum.x, sum.y};
  team_sum(parts, 2, scratch, 0);
  if (number >= count || lane_id() != 0) return;
  __global c_bits* const c =
      START(c, c_bits) + mode_start(sizes, c_strides, mode) + i * c_outer + j * c_inner;
  if (REAL_C) {
    c_store_one(c, parts[0]);
  } else {
    c_store_pair(c, (pair)(parts[0], parts[1]));
  }
}
