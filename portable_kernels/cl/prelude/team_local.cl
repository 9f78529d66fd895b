// Teams of any size, summed by a tree in local memory with plain OpenCL 1.2. See team.cl.
//
// Constant: TREE_TOP, the largest power of two below LANES, or 0 for one lane.

#define TEAM_SCRATCH(name, most, total) __local real name[GROUP_SIZE * (most)]

INLINE void team_sum(real* values, const int count, __local real* scratch, const int done) {
  const uint lane = lane_id(), spacing = INTERLEAVED ? TEAMS : 1;
  const uint mine = local_id(), root = mine - lane * spacing;
  UNROLL
  for (int k = 0; k < count; k++) scratch[k * GROUP_SIZE + mine] = values[k];
  barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);  // orders reads before writes in place
  for (uint step = TREE_TOP; step > 0; step /= 2) {
    if (lane < step && lane + step < LANES) {
      UNROLL
      for (int k = 0; k < count; k++) {
        scratch[k * GROUP_SIZE + mine] += scratch[k * GROUP_SIZE + mine + step * spacing];
      }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  UNROLL
  for (int k = 0; k < count; k++) values[k] = scratch[k * GROUP_SIZE + root];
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
