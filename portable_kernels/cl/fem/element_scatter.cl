// The product on any mesh, added into a zeroed result with atomics.
//
// A work-item owns ELEMENTS elements, which share each entry of ke that it reads. With STAGED, the
// forces on one corner of all the work-group's elements pass through local memory, so that
// neighbouring work-items add to neighbouring unknowns and the atomics move whole cache sectors.

KERNEL element_clear(OUTPUT(y), index y_step, index count) {
  UP_TO(k, CLEARED) {
    const index i = ((index)group_id() * CLEARED + k) * LANES + local_id();
    if (i < count) START(y, real)[i * y_step] = 0;
  }
}

#define BATCH (ELEMENTS * LANES)

KERNEL element_scatter(UNALIASED_INPUT(u), SCALE_INPUT UNALIASED_INPUT(ke), UNALIASED_INPUT(nodes),
                       OUTPUT(y), index u_step, index scale_step, index y_step, index count,
                       int transposed) {
#if STAGED
  // Two copies of the forces in turn need one barrier for each corner.
  __local real forces[2][BATCH * BLOCK];
  __local int targets[NODES][BATCH];
#endif
  const index first = (index)group_id() * BATCH;
  real values[ELEMENTS][WIDTH], scales[ELEMENTS];
  UP_TO(e, ELEMENTS) {
    const index element = min(first + e * LANES + (index)local_id(), count - 1);
    int corners[NODES];
    read_corners(START(nodes, const uint4), element, corners);
    gather(START(u, const real), U_STEP, corners, values[e]);
    scales[e] = SCALE_OF(element);
#if STAGED
    UP_TO(a, NODES) targets[a][e * LANES + local_id()] = corners[a];
#endif
  }
  NO_UNROLL
  for (int a = 0; a < NODES; a++) {
    UP_TO(c, BLOCK) {
      real sums[ELEMENTS];
      multiply_row(MATRIX(transposed), a * BLOCK + c, values, ELEMENTS, sums);
      UP_TO(e, ELEMENTS) {
        const int own = e * LANES + local_id();
#if STAGED
        forces[a % 2][own * BLOCK + c] = scales[e] * sums[e];
#else
        if (first + own < count) {
          const index node = START(nodes, const int)[(first + own) * (4 * NODE_CHUNKS) + a];
          add_atomically(START(y, real) + (node * BLOCK + c) * y_step, scales[e] * sums[e]);
        }
#endif
      }
    }
#if STAGED
    barrier(CLK_LOCAL_MEM_FENCE);
    UP_TO(k, ELEMENTS * BLOCK) {
      const uint slot = k * LANES + local_id();
      if (first + (index)(slot / BLOCK) < count) {
        const index unknown = (index)targets[a][slot / BLOCK] * BLOCK + (index)(slot % BLOCK);
        add_atomically(START(y, real) + unknown * y_step, forces[a % 2][slot]);
      }
    }
#endif
  }
}
