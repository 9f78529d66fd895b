// The gradient for each element's scale: dy . (ke u), or without u that of the diagonal.
// A work-item owns an element. Constant: HAS_U.

#if HAS_U
#define U_INPUT UNALIASED_INPUT(u),
#else
#define U_INPUT
#endif

KERNEL element_work(UNALIASED_INPUT(dy), U_INPUT UNALIASED_INPUT(ke), UNALIASED_INPUT(nodes),
                    OUTPUT(work), index dy_step, index u_step, index work_step, index count,
                    int transposed) {
  DECLARE_MATRIX(matrix);
  AWAIT_MATRIX();
  const index element = (index)group_id() * LANES + local_id();
  if (element >= count) return;
  int corners[NODES];
  read_corners(START(nodes, const uint4), element, corners);
#if HAS_U
  real values[1][WIDTH];
  gather(START(u, const real), U_STEP, FIXED, corners, values[0]);
#endif
  real total = 0;
  NO_UNROLL
  for (int a = 0; a < NODES; a++) {
    const index node = START(nodes, const int)[element * (4 * NODE_CHUNKS) + a];
    UP_TO(c, BLOCK) {
      real sum[ELEMENTS];
#if HAS_U
      multiply_row(matrix + OWN_MATRIX(element), a, c, values, 1, sum);
#else
      sum[0] = diagonal_part(MATRIX(0) + OWN_MATRIX(element), corners, node, a * BLOCK + c);
#endif
      total = fma(START(dy, const real)[(node * BLOCK + c) * dy_step], sum[0], total);
    }
  }
  START(work, real)[element * work_step] = total;
}
