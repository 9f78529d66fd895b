// One team of several sub-groups: each sums itself, and they meet in local memory. See team.cl.
//
// Each value has local memory of its own, so a reduction needs only one barrier.

#define PARTS (LANES / SUBGROUP)
#define FEW_PARTS 8  // reading this many sums costs less than a second sub-group reduction
#define TEAM_SCRATCH(name, most, total) __local real name[PARTS * (total)]

INLINE void team_reduce(real* values, const int count, __local real* scratch, const int done,
                        const int what) {
  const uint part = local_id() / SUBGROUP, member = local_id() % SUBGROUP;
  scratch += done * PARTS;
  EACH_VALUE(k, count) {
    const real sum = subgroup_reduce(values[k], SUBGROUP, what);
    if (member == 0) scratch[k * PARTS + part] = sum;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  EACH_VALUE(k, count) {
    real sum = 0;
#if PARTS <= FEW_PARTS
    UNROLL
    for (uint p = 0; p < PARTS; p++) sum = reduce_pair(sum, scratch[k * PARTS + p], what);
#else
    UNROLL
    for (uint p = 0; p < PARTS; p += SUBGROUP) {
      if (p + member < PARTS) sum = reduce_pair(sum, scratch[k * PARTS + p + member], what);
    }
    sum = subgroup_reduce(sum, SUBGROUP, what);
#endif
    values[k] = sum;
  }
}

// The work-group is one team, and a flag made from its sums is the same in every lane.
INLINE bool team_vote(bool flag, __local real* scratch) { return flag; }
INLINE void team_restart(void) { barrier(CLK_LOCAL_MEM_FENCE); }
INLINE bool team_may_leave(bool idle) { return false; }
