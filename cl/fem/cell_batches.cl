// Elasticity on a mesh: its product, its diagonal, and the gradient of either for the scale.
//
// A work-group takes a batch of BATCH neighbouring cells. It stages their nodes' displacements in
// local memory, and leaves one partial force for each of those nodes. A second kernel adds up each
// node's partial forces in a fixed order, so there are no atomics. ops/fem/batches.py describes the
// tables.
//
// Constants: HAS_U (without it, the diagonal), HAS_DY (the gradient), HAS_SCALE, HAS_FIXED, and
// TICK and TICK_BITS: the integer of a coordinate, and the bits that a cell's extent may take.

#define TABLE(name, type) START(name, const type)
#define STEPS(name) index name##_step, index name##_across

#if HAS_U
#define U_INPUT UNALIASED_INPUT(u),
#else
#define U_INPUT
#endif

#if HAS_DY
#define DY_INPUT UNALIASED_INPUT(dy),
#else
#define DY_INPUT
#endif

#if HAS_SCALE
#define SCALE_INPUT UNALIASED_INPUT(scale),
#define SCALE_OF(cell) scale_load_one(TABLE(scale, scale_bits) + (cell) * cell_step)
#else
#define SCALE_INPUT
#define SCALE_OF(cell) 1
#endif

#if HAS_FIXED
#define FIXED_INPUT UNALIASED_INPUT(fixed),
#define IS_FIXED(node, c) TABLE(fixed, uchar)[3 * (node) + (c)]
#else
#define FIXED_INPUT
#define IS_FIXED(node, c) false
#endif

#define UNKNOWN(name, node, c) TABLE(name, real)[(node) * name##_step + (c) * name##_across]
#define STAGE(target, name, n, node)                        \
  EACH_AXIS(c) {                                            \
    const real value = UNKNOWN(name, node, c);              \
    target[ROOM * (n) + c] = IS_FIXED(node, c) ? 0 : value; \
  }

// For the gradient, `forces` holds dy, on which the node's force does work.
INLINE void deliver(const __global uint* cells, STAGED real* forces, int a, const pack* force,
                    pack* work) {
#if HAS_DY
  pack dy[3], base[3] = {0, 0, 0};
  read_staged(cells, forces, a, dy);
  if (HAS_U) read_staged(cells, forces, 0, base);
  EACH_AXIS(c)* work = fma(dy[c] - base[c], force[c], *work);
#else
  hand_in(cells, forces, a, force);
#endif
}

#if MORE_REGISTERS
__attribute__((annotate("num-thread-per-eu 4")))
#endif
KERNEL mesh_cells(DY_INPUT U_INPUT SCALE_INPUT FIXED_INPUT UNALIASED_INPUT(cells),
                  UNALIASED_INPUT(batches), UNALIASED_INPUT(nodes), UNALIASED_INPUT(places),
                  OUTPUT(result), STEPS(dy), STEPS(u), index cell_step, real lambda, real mu) {
  STAGED real moved[HAS_U ? ROOM * SLOTS : 1], forces[ROOM * SLOTS];
  const Material material = {lambda, mu};
  const __global int* const batch = TABLE(batches, int) + 2 * (index)group_id();
  const index first = batch[0];
  const int count = batch[2] - batch[0];
  const __global uint* const all_cells = TABLE(cells, uint) + (index)group_id() * (SLOTS + BATCH);
  const __global int* const nodes = TABLE(nodes, int) + 2 * first;
  const __global tick* const own_places = TABLE(places, tick) + 3 * first;
  for (int i = 16 * local_id(); i < SLOTS + BATCH; i += 16 * LANES) prefetch_near(all_cells + i);
  for (int n = local_id(); n < count; n += LANES) {
    const index node = nodes[2 * n];
    prefetch_near(own_places + 3 * n);
    if (VECTOR > 1) UP_TO(c, ROOM) forces[ROOM * n + c] = moved[HAS_U * (ROOM * n + c)] = 0;
#if HAS_U
    STAGE(moved, u, n, node);
#endif
#if HAS_DY
    STAGE(forces, dy, n, node);
#endif
  }
  if (LANES > 1) barrier(CLK_LOCAL_MEM_FENCE);

  NO_UNROLL
  for (int e = local_id() * VECTOR; e < BATCH; e += LANES * VECTOR) {
    const __global uint* const cells = all_cells + e;
    PackParts scale, work = {0};
    UP_TO(k, VECTOR) {
      const index cell = (int)cells[k];
      const real modulus = SCALE_OF(max(cell, (index)0));
      scale.part[k] = cell < 0 ? 0 : modulus;
    }
    scale.whole *= ldexp((real)1, batch[1]);
    pack places[3][MODES];
    read_places(cells, own_places, places);
#if HAS_U
    pack u[3][MODES], f[3][NODES];
    UP_TO(a, NODES) {
      pack own[3];
      read_staged(cells, moved, a, own);
      EACH_AXIS(c) u[c][a] = a ? own[c] - u[c][0] : own[c];
    }
    EACH_AXIS(c) to_modes(u[c]);
    cell_forces(material, scale.whole, places, u, f);
    UP_TO(a, NODES) {
      const pack force[3] = {f[0][a], f[1][a], f[2][a]};
      deliver(cells, forces, a, force, &work.whole);
    }
#else
    // A node that a cell names twice has the sum of both functions, and the first slot takes all.
    NO_UNROLL
    for (int a = 0; a < NODES; a++) {
      PackParts is_own[NODES], is_first = {1};
      pack modes[MODES], diagonal[3];
      UP_TO(b, NODES) {
        UP_TO(k, VECTOR) is_own[b].part[k] = NODE_OF(b, k) == NODE_OF(a, k);
        modes[b] = is_own[b].whole - is_own[0].whole;
        if (b < a) is_first.whole *= 1 - is_own[b].whole;
      }
      to_modes(modes);
      cell_diagonal(material, scale.whole * is_first.whole, places, modes, diagonal);
      deliver(cells, forces, a, diagonal, &work.whole);
    }
#endif
    UP_TO(k, VECTOR) {
      const index cell = (int)cells[k];
      if (HAS_DY && cell >= 0) START(result, real)[cell * cell_step] = work.part[k];
    }
  }
  if (HAS_DY) return;
  if (LANES > 1) barrier(CLK_LOCAL_MEM_FENCE);

  for (int n = local_id(); n < count; n += LANES) {
    real sum[3];
    sum_of_node(forces, n, nodes[2 * n + 1], sum);
    EACH_AXIS(c) START(result, real)[3 * (first + n) + c] = sum[c];
  }
}

// A work-item takes ITEM_NODES nodes.
KERNEL mesh_nodes(U_INPUT FIXED_INPUT UNALIASED_INPUT(partials), UNALIASED_INPUT(starts),
                  UNALIASED_INPUT(entries), OUTPUT(y), STEPS(u), STEPS(y), index count) {
  const index first = ((index)group_id() * LANES + local_id()) * ITEM_NODES;
  for (index node = first; node < min(first + ITEM_NODES, count); node++) {
    real sum[3] = {0, 0, 0};
    for (int i = TABLE(starts, int)[node]; i < TABLE(starts, int)[node + 1]; i++) {
      EACH_AXIS(c) sum[c] += TABLE(partials, real)[3 * (index)TABLE(entries, int)[i] + c];
    }
    EACH_AXIS(c) {
#if HAS_U
      if (IS_FIXED(node, c)) sum[c] = UNKNOWN(u, node, c);
#else
      if (IS_FIXED(node, c)) sum[c] = 1;
#endif
      START(y, real)[node * y_step + c * y_across] = sum[c];
    }
  }
}
