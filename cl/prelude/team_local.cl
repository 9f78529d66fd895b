// Teams of any size, summed by a tree in local memory with plain OpenCL 1.2. See team.cl.
//
// Constant: TREE_TOP, the largest power of two below LANES, or 0 for one lane.

#define TEAM_SCRATCH(name, most, total) __local real name[GROUP_SIZE * (most)]

// The tree stops at this many sums. Adding them in turn is quicker than its last barriers.
#define STUMP (LANES < 32 ? LANES : 32)

INLINE void team_reduce(real* values, const int count, __local real* scratch, const int done,
                        const int what) {
  const uint lane = lane_id(), spacing = INTERLEAVED ? TEAMS : 1;
  __local real* const mine = scratch + local_id();
  __local real* const root = mine - lane * spacing;
  EACH_VALUE(k, count) mine[k * GROUP_SIZE] = values[k];
  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);  // orders reads before writes in place
  for (uint step = TREE_TOP; step >= STUMP; step /= 2) {
    if (lane < step && lane + step < LANES) {
      EACH_VALUE(k, count) {
        __local real* const own = mine + k * GROUP_SIZE;
        *own = reduce_pair(*own, own[step * spacing], what);
      }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  for (int k = lane; k < count; k += LANES) {
    __local real* const parts = root + k * GROUP_SIZE;
    real sum = parts[0];
    for (int part = 1; part < STUMP; part++) sum = reduce_pair(sum, parts[part * spacing], what);
    parts[0] = sum;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  EACH_VALUE(k, count) values[k] = root[k * GROUP_SIZE];
  barrier(CLK_LOCAL_MEM_FENCE);
}

INLINE bool team_vote(bool flag, __local real* scratch) {
  if (TEAMS == 1) return flag;
  volatile __local int* vote = (volatile __local int*)scratch;
  if (local_id() == 0) *vote = 0;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (flag) atomic_or(vote, 1);
  barrier(CLK_LOCAL_MEM_FENCE);
  const bool result = *vote;
  barrier(CLK_LOCAL_MEM_FENCE);
  return result;
}

INLINE void team_restart(void) {}
INLINE bool team_may_leave(bool idle) { return false; }
