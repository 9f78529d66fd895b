// How the optimiser's kernels share their items, and how they sum.
//
// Each work-group takes a contiguous range of the items, and its work-items stride through that. A
// reduction leaves a partial sum for each work-group, and the kernel that needs it adds them up.
//
// A vector on a grid has its three components `pitch` apart, with zeros between and around them.
// Among ranks, its first and last planes may be ghosts, and `first` and `last` bound the rest.

#define EACH(i, count)                                                               \
  for (index share = ((count) - 1) / (index)(group_count() * LANES) * LANES + LANES, \
             i = (index)group_id() * share + (index)local_id(),                      \
             end = min((index)(count), ((index)group_id() + 1) * share);             \
       i < end; i += LANES)

#define IN(name, type) START(name, const type)
#define PACK_AT(name, i) LOAD_PACK(IN(name, float) + (i))
#define PUT_PACK(name, i, value) STORE_PACK(value, START(name, float) + (i))

// The nodes or cubes along each axis.
#define SIZE(name) int name##_x, int name##_y, int name##_z
#define SIZE_OF(name) (int3)(name##_x, name##_y, name##_z)

INLINE index count_of(int3 size) { return (index)size.x * size.y * size.z; }
INLINE index index_of(int3 at, int3 size) { return ((index)at.x * size.y + at.y) * size.z + at.z; }
INLINE int3 corner_at(int k) { return (int3)(k / 4, k / 2 % 2, k % 2); }

INLINE bool is_within(int3 at, int3 size) {
  return (uint)at.x < size.x && (uint)at.y < size.y && (uint)at.z < size.z;
}

// No grid has 2^31 nodes, so these divisions need only 32 bits.
INLINE int3 coordinates_of(uint number, int3 size) {
  const uint row = number / size.z;
  return (int3)(row / size.y, row % size.y, number % size.z);
}

INLINE pack lane_numbers(void) {
  PackParts lanes;
  UP_TO(k, VECTOR) lanes.part[k] = k;
  return lanes.whole;
}

// Zero in the lanes from `live` on.
INLINE pack only_live(pack value, index live) {
  return lane_numbers() < (float)min(live, (index)VECTOR) ? value : 0;
}

#define MOST_SUMS 3
#define SUM_SCRATCH TEAM_SCRATCH(scratch, MOST_SUMS, MOST_SUMS)

INLINE void store_partials(float* sums, const int count, __global float* partials,
                           __local float* scratch) {
  team_sum(sums, count, scratch, 0);
  EACH_VALUE(k, count) if (local_id() == 0) partials[k * MOST_PARTIALS + group_id()] = sums[k];
  team_restart();
}

INLINE void sum_partials(float* sums, const int count, const __global float* partials, int groups,
                         __local float* scratch) {
  EACH_VALUE(k, count) {
    sums[k] = 0;
    for (int g = local_id(); g < groups; g += LANES) sums[k] += partials[k * MOST_PARTIALS + g];
  }
  team_sum(sums, count, scratch, 0);
  team_restart();
}

INLINE void local_barrier(void) {
#if LANES > 1
  barrier(CLK_LOCAL_MEM_FENCE);
#endif
}
