// Teams within one sub-group: no local memory and no barrier. See team.cl.

#define TEAM_SCRATCH(name, most, total) __local real* const name = 0

INLINE void team_reduce(real* values, const int count, __local real* scratch, const int done,
                        const int what) {
  EACH_VALUE(k, count) values[k] = subgroup_reduce(values[k], LANES, what);
}

INLINE bool team_vote(bool flag, __local real* scratch) {
  return LANES == SUBGROUP ? flag : subgroup_any(flag);
}

INLINE void team_restart(void) {}
INLINE bool team_may_leave(bool idle) { return !team_vote(!idle, 0); }
