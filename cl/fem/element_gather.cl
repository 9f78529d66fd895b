// The product on any mesh, and its diagonal, with no atomics.
//
// A work-item owns a node. For each element around it, it gathers that element's unknowns and
// applies only the node's own rows of ke, so no multiplication is made twice.
//
// Constant: HAS_U, without which the result is the diagonal.

#if HAS_U
#define U_INPUT UNALIASED_INPUT(u),
#else
#define U_INPUT
#endif

KERNEL element_gather(U_INPUT SCALE_INPUT UNALIASED_INPUT(ke), UNALIASED_INPUT(nodes),
                      UNALIASED_INPUT(starts), UNALIASED_INPUT(entries), FIXED_INPUT OUTPUT(y),
                      index u_step, index scale_step, index y_step, index count, int transposed) {
  DECLARE_MATRIX(matrix);
  AWAIT_MATRIX();
  const index node = (index)group_id() * LANES + local_id();
  if (node >= count) return;
  const int end = START(starts, const int)[node + 1];
  real total[BLOCK];
  UP_TO(c, BLOCK) total[c] = 0;
  for (int i = START(starts, const int)[node]; i < end;) {
    real run[BLOCK];
    UP_TO(c, BLOCK) run[c] = 0;
    for (const int stop = i + min(end - i, RUN); i < stop; i++) {
      const uint entry = START(entries, const int)[i];
      const index element = entry / NODES;
      const real scale = SCALE_OF(element);
      int corners[NODES];
      read_corners(START(nodes, const uint4), element, corners);
#if HAS_U
      real values[1][WIDTH];
      gather(START(u, const real), U_STEP, FIXED, corners, values[0]);
#endif
      UP_TO(c, BLOCK) {
        real sum[ELEMENTS];
#if HAS_U
        multiply_row(matrix + OWN_MATRIX(element), entry % NODES, c, values, 1, sum);
#else
        sum[0] = diagonal_part(MATRIX(0) + OWN_MATRIX(element), corners, node,
                               entry % NODES * BLOCK + c);
#endif
        run[c] = fma(scale, sum[0], run[c]);
      }
    }
    UP_TO(c, BLOCK) total[c] += run[c];
  }
  UP_TO(c, BLOCK) START(y, real)[(node * BLOCK + c) * y_step] = RESULT(node * BLOCK + c, total[c]);
}
