// The product of element_gather.cl, for CPUs.
//
// A work-item owns ITEM_NODES nodes. A pack runs along a row of ke, and its lanes are summed once
// for each run of a node's elements.

#define ROW_PACKS ((WIDTH + VECTOR - 1) / VECTOR)

KERNEL element_vector(UNALIASED_INPUT(u), SCALE_INPUT UNALIASED_INPUT(ke), UNALIASED_INPUT(nodes),
                      UNALIASED_INPUT(starts), UNALIASED_INPUT(entries), FIXED_INPUT OUTPUT(y),
                      index u_step, index scale_step, index y_step, index count, int transposed) {
  const index first = (index)group_id() * ITEM_NODES;
  for (index node = first; node < min(first + ITEM_NODES, count); node++) {
    const int end = START(starts, const int)[node + 1];
    real total[BLOCK];
    UP_TO(c, BLOCK) total[c] = 0;
    for (int i = START(starts, const int)[node]; i < end;) {
      pack run[BLOCK];
      UP_TO(c, BLOCK) run[c] = 0;
      for (const int stop = i + min(end - i, RUN); i < stop; i++) {
        const uint entry = START(entries, const int)[i];
        const index element = entry / NODES;
        const __global int* const corners = START(nodes, const int) + element * (4 * NODE_CHUNKS);
        const __global uint4* const rows =
            MATRIX(transposed) + OWN_MATRIX(element) + entry % NODES * BLOCK * ROW_CHUNKS;
        pack values[ROW_PACKS];
        UP_TO(k, ROW_PACKS) {
          PackParts parts = {0};
          UP_TO(j, VECTOR) {
            const int column = k * VECTOR + j;
            if (column >= WIDTH) continue;
            const __global real* const at =
                START(u, const real) + (long)corners[column / BLOCK] * BLOCK * U_STEP;
            const index unknown = (index)corners[column / BLOCK] * BLOCK + column % BLOCK;
            parts.part[j] = is_fixed(FIXED, unknown) ? 0 : at[column % BLOCK * U_STEP];
          }
          values[k] = parts.whole;
        }
        const pack scale = SCALE_OF(element);
        UP_TO(c, BLOCK) {
          const __global real* const row = (const __global real*)(rows + c * ROW_CHUNKS);
          pack sum = 0;
          UP_TO(k, ROW_PACKS) sum = fma(LOAD_PACK(row + k * VECTOR), values[k], sum);
          run[c] = fma(scale, sum, run[c]);
        }
      }
      UP_TO(c, BLOCK) total[c] += pack_sum(run[c]);
    }
    UP_TO(c, BLOCK)
    START(y, real)[(node * BLOCK + c) * y_step] = RESULT(node * BLOCK + c, total[c]);
  }
}
