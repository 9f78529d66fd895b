// The product on any mesh, added into a zeroed result with atomics.
//
// A work-group owns a batch of BATCH consecutive elements. Their forces go into local memory,
// sorted by node, and the sum for each node takes one atomic. Neighbouring work-items add to
// neighbouring unknowns, so the atomics move whole cache sectors. A work-item takes ELEMENTS
// elements at a time, which share each entry of ke that it reads.
//
// `slots` gives each corner of each element its place in that order. `entries`, from starts[b] to
// starts[b + 1], has each node of batch b, the first of its places and their number. There are gaps
// between nodes, one for each 32 places, which spread a regular mesh's places over the banks.

KERNEL element_clear(OUTPUT(y), index y_step, index count) {
  UP_TO(k, CLEARED) {
    const index i = ((index)group_id() * CLEARED + k) * LANES + local_id();
    if (i < count) START(y, real)[i * y_step] = 0;
  }
}

#define AHEAD 4  // entries that a work-item reads before it needs the first

KERNEL element_scatter(UNALIASED_INPUT(u), SCALE_INPUT UNALIASED_INPUT(ke), UNALIASED_INPUT(nodes),
                       UNALIASED_INPUT(starts), UNALIASED_INPUT(entries), UNALIASED_INPUT(slots),
                       OUTPUT(y), index u_step, index scale_step, index y_step, index count,
                       int transposed) {
  __local real forces[(BATCH * NODES + BATCH * NODES / 32) * BLOCK];
  DECLARE_MATRIX(matrix);
  const index first = (index)group_id() * BATCH;
  const int live = min(count - first, (index)BATCH);
  const __global ushort* const places = START(slots, const ushort) + first * NODES;
  const int begin = START(starts, const int)[group_id()];
  const uint sums = (START(starts, const int)[group_id() + 1] - begin) * BLOCK;

  for (int own = local_id(); own < live; own += ELEMENTS * LANES) {
    real values[ELEMENTS][WIDTH], scales[ELEMENTS];
    UP_TO(e, ELEMENTS) {
      const index element = first + min(own + e * LANES, live - 1);
      int corners[NODES];
      read_corners(START(nodes, const uint4), element, corners);
      gather(START(u, const real), U_STEP, corners, values[e]);
      scales[e] = SCALE_OF(element);
    }
    NO_UNROLL
    for (int a = 0; a < NODES; a++) {
      uint place[ELEMENTS];
      UP_TO(e, ELEMENTS) place[e] = places[a * BATCH + min(own + e * LANES, live - 1)];
      real force[BLOCK][ELEMENTS];
      UP_TO(c, BLOCK) multiply_row(matrix + ROW_START(a, c), values, ELEMENTS, force[c]);
      UP_TO(e, ELEMENTS) {
        if (own + e * LANES >= live) continue;
        UP_TO(c, BLOCK) forces[place[e] * BLOCK + c] = scales[e] * force[c][e];
      }
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);

  for (uint i = local_id(); i < sums; i += AHEAD * LANES) {
    uint2 entry[AHEAD];
    UP_TO(k, AHEAD) {
      entry[k] = (START(entries, const uint2) + begin)[min(i + k * LANES, sums - 1) / BLOCK];
    }
    UP_TO(k, AHEAD) {
      if (i + k * LANES >= sums) continue;
      const uint c = (i + k * LANES) % BLOCK;
      const __local real* part = forces + (entry[k].y & 0xffff) * BLOCK + c;
      real sum = 0;
      int left = entry[k].y >> 16;
      do {
        UP_TO(j, 4) if (j == 0 || j < left) sum += part[j * BLOCK];
        part += 4 * BLOCK;
      } while ((left -= 4) > 0);
      add_atomically(START(y, real) + ((index)entry[k].x * BLOCK + (index)c) * y_step, sum);
    }
  }
}
