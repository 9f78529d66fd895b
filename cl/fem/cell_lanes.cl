// How a pack of cells reads the values of its nodes, and hands in their forces.
//
// Entry `a` of a cell has its node's number within the batch, and its slot in the high half. A GPU
// puts each force in its slot. On a CPU one work-item has the whole batch, so it adds to the nodes
// themselves, and moves a node's three values as one vector of four.

#define SLOTS (BATCH * NODES)
#define ENTRY(a, lane) cells[((a) + 1) * BATCH + (lane)]
#define NODE_OF(a, lane) (size_t)(ENTRY(a, lane) & 0xffff)

typedef PASTE(u, TICK) tick;  // whose differences wrap around
typedef PACK_OF(PASTE(u, TICK)) ticks;

#if VECTOR == 1
#define STAGED __local
#define ROOM 3
#define READ_NODES(type, source, step, a, values) \
  EACH_AXIS(c) values[c] = source[step * NODE_OF(a, 0) + c]

INLINE void hand_in(const __global uint* cells, STAGED real* forces, int a, const pack* force) {
  EACH_AXIS(c) forces[3 * (ENTRY(a, 0) >> 16) + c] = force[c];
}

INLINE void sum_of_node(const STAGED real* forces, int n, uint slots, real* sum) {
  EACH_AXIS(c) sum[c] = 0;
  for (int slot = slots & 0xffff; slot < slots >> 16; slot++) {
    EACH_AXIS(c) sum[c] += forces[3 * slot + c];
  }
}
#else
#define STAGED __private
#define ROOM 4
#define QUADS(type)            \
  union {                      \
    PASTE(type, 4) of[VECTOR]; \
    PACK_OF(type) row[4];      \
  }
#define HALVES(type, which, a, b) (PACK_OF(type))((a).which, (b).which)

#define READ_NODES(type, source, step, a, values)                            \
  {                                                                          \
    QUADS(type) nodes;                                                       \
    UP_TO(k, VECTOR) nodes.of[k] = vload4(0, source + step * NODE_OF(a, k)); \
    PACK_OF(type) xz[2], yw[2];                                              \
    UP_TO(k, 2) {                                                            \
      xz[k] = HALVES(type, even, nodes.row[2 * k], nodes.row[2 * k + 1]);    \
      yw[k] = HALVES(type, odd, nodes.row[2 * k], nodes.row[2 * k + 1]);     \
    }                                                                        \
    values[0] = HALVES(type, even, xz[0], xz[1]);                            \
    values[1] = HALVES(type, even, yw[0], yw[1]);                            \
    values[2] = HALVES(type, odd, xz[0], xz[1]);                             \
  }

INLINE void interleave(pack even, pack odd, pack* rows) {
  pack low = 0, high = 0;
  low.even = even.lo;
  low.odd = odd.lo;
  high.even = even.hi;
  high.odd = odd.hi;
  rows[0] = low;
  rows[1] = high;
}

INLINE void hand_in(const __global uint* cells, STAGED real* forces, int a, const pack* force) {
  pack xz[2], yw[2];
  QUADS(REAL) nodes;
  interleave(force[0], force[2], xz);
  interleave(force[1], force[1], yw);
  UP_TO(k, 2) interleave(xz[k], yw[k], nodes.row + 2 * k);
  UP_TO(k, VECTOR) {
    real* const node = forces + 4 * NODE_OF(a, k);
    vstore4(vload4(0, node) + nodes.of[k], 0, node);
  }
}

INLINE void sum_of_node(const STAGED real* forces, int n, uint slots, real* sum) {
  EACH_AXIS(c) sum[c] = forces[4 * n + c];
}
#endif

// The modes of the cells' places, in the batch's unit.
INLINE void read_places(const __global uint* cells, const __global tick* table,
                        pack places[3][MODES]) {
  ticks first[3], other[3];
  UP_TO(a, NODES) {
    READ_NODES(PASTE(u, TICK), table, 3, a, other);
    EACH_AXIS(c) {
      if (a == 0) first[c] = other[c];
      const pack apart = CONVERT_PACK(REAL, AS_PACK(TICK, other[c] - first[c]));
      places[c][a] = apart * (1 / (real)((tick)1 << TICK_BITS));
    }
  }
  EACH_AXIS(c) to_modes(places[c]);
}

INLINE void read_staged(const __global uint* cells, const STAGED real* staged, int a,
                        pack* values) {
  READ_NODES(REAL, staged, ROOM, a, values);
}
