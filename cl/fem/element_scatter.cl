// The product on any mesh, added into a zeroed result with atomics.
//
// A work-group owns a batch of BATCH consecutive elements, and leaves their forces in local memory.
// Up to four forces on one node then take one atomic together. The sums are in the order of the
// nodes, so the atomics move whole cache sectors. A work-item takes ELEMENTS elements at a time,
// which share each entry of ke that it reads.
//
// Batch b has the sums from starts[b] to starts[b + 1]. `entries` has the node of each, and `slots`
// the four 16-bit places of its forces, which may be the place of a zero.

#if HAS_FIXED
#define CLEAR_INPUTS UNALIASED_INPUT(u), FIXED_INPUT
#define CLEAR_VALUE(unknown) RESULT(unknown, 0)
#else
#define CLEAR_INPUTS
#define CLEAR_VALUE(unknown) 0
#endif

KERNEL element_clear(CLEAR_INPUTS OUTPUT(y), index u_step, index y_step, index count) {
  UP_TO(k, CLEARED) {
    const index i = ((index)group_id() * CLEARED + k) * LANES + local_id();
    if (i < count) START(y, real)[i * y_step] = CLEAR_VALUE(i);
  }
}

#define IS_ONE_ROUND (BATCH <= ELEMENTS * LANES)
#define PLACE(corner, element) (((corner) * BATCH + (element)) * BLOCK)

KERNEL element_scatter(UNALIASED_INPUT(u), SCALE_INPUT UNALIASED_INPUT(ke), UNALIASED_INPUT(nodes),
                       UNALIASED_INPUT(starts), UNALIASED_INPUT(entries), UNALIASED_INPUT(slots),
                       FIXED_INPUT OUTPUT(y), index u_step, index scale_step, index y_step,
                       index count, int transposed) {
  __local real forces[PLACE(NODES, 1)];
  DECLARE_MATRIX(matrix);
  const index first = (index)group_id() * BATCH;
  const int begin = START(starts, const int)[group_id()];
  const uint sums = START(starts, const int)[group_id() + 1] - begin;
  const __global int* const targets = START(entries, const int) + begin;
  const __global uint2* const places = START(slots, const uint2) + begin;
  for (uint sum = 4 * local_id(); sum < sums; sum += 4 * LANES) {
    prefetch_line(targets + sum);
    prefetch_line(places + sum);
  }
  if (local_id() == 0) UP_TO(c, BLOCK) forces[PLACE(NODES, 0) + c] = 0;

  if (!IS_ONE_ROUND) AWAIT_MATRIX();

  // The last batch repeats its last element, whose forces nothing reads.
  for (uint round = 0; round < BATCH; round += ELEMENTS * LANES) {
    real values[ELEMENTS][WIDTH], scales[ELEMENTS];
    UP_TO(e, ELEMENTS) {
      const index element = min(first + (index)(round + e * LANES + local_id()), count - 1);
      int corners[NODES];
      read_corners(START(nodes, const uint4), element, corners);
      gather(START(u, const real), U_STEP, FIXED, corners, values[e]);
      scales[e] = SCALE_OF(element);
    }
    if (IS_ONE_ROUND) AWAIT_MATRIX();
    NO_UNROLL
    for (int a = 0; a < NODES; a++) {
      real force[BLOCK][ELEMENTS];
      UP_TO(c, BLOCK) multiply_row(matrix, a, c, values, ELEMENTS, force[c]);
      UP_TO(e, ELEMENTS) {
        const uint own = round + e * LANES + local_id();
        if (BATCH % (ELEMENTS * LANES) && own >= BATCH) continue;
        UP_TO(c, BLOCK) forces[PLACE(a, own) + c] = scales[e] * force[c][e];
      }
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);

  // A work-item reads the tables for AHEAD unknowns before it needs the first.
  for (uint i = local_id(); i < sums * BLOCK; i += AHEAD * LANES) {
    uint2 from[AHEAD];
    int target[AHEAD];
    UP_TO(k, AHEAD) {
      const uint sum = min((i + k * LANES) / BLOCK, sums - 1);
      from[k] = places[sum];
      target[k] = targets[sum];
    }
    UP_TO(k, AHEAD) {
      const int c = (i + k * LANES) % BLOCK;
      const __local real* const own = forces + c;
      const real sum = (own[from[k].x & 0xffff] + own[from[k].x >> 16]) +
                       (own[from[k].y & 0xffff] + own[from[k].y >> 16]);
      const index unknown = (index)target[k] * BLOCK + c;
      if (i + k * LANES < sums * BLOCK && !is_fixed(FIXED, unknown)) {
        add_atomically(START(y, real) + unknown * y_step, sum);
      }
    }
  }
}
