// Teams of one work-item: there is nothing to reduce. See team.cl.

#define TEAM_SCRATCH(name, most, total) __local real* const name = 0

INLINE void team_reduce(real* values, const int count, __local real* scratch, const int done,
                        const int what) {}
INLINE bool team_vote(bool flag, __local real* scratch) { return flag; }
INLINE void team_restart(void) {}
INLINE bool team_may_leave(bool idle) { return idle; }
