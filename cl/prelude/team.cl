// A team is the LANES work-items that reduce together; a work-group holds TEAMS of them.
//
// With INTERLEAVED, neighbouring work-items belong to neighbouring teams; otherwise a team's
// work-items are consecutive. One of the team_*.cl headers follows this one and defines:
//
//   TEAM_SCRATCH(name, most, total)  declares the local memory for reductions of up to `most`
//                                    values at a time and `total` values in all
//   team_reduce(values, count, scratch, done, what)
//                                    replaces each value with the team's REDUCE_SUM, or its
//                                    REDUCE_MAX if none is negative. `done` counts the values
//                                    reduced before. All lanes get the same bits.
//   team_vote(flag, scratch)         true if `flag` is true in any work-item that has to make the
//                                    same calls as this one
//   team_restart()                   lets `done` start from zero again
//   team_may_leave(idle)             true if this work-item may return, because it is `idle` and so
//                                    is every one that would wait for it
//
// Every other work-item of the work-group must make these calls, whether it has data or not.

#define GROUP_SIZE (LANES * TEAMS)
#define team_sum(values, count, scratch, done) team_reduce(values, count, scratch, done, REDUCE_SUM)

// `count` is at most four packs. A bound that is known before inlining lets the loop unroll whole.
#define EACH_VALUE(k, count)           \
  UNROLL                               \
  for (int k = 0; k < 4 * VECTOR; k++) \
    if (k < (count))

#if REQUIRE_SUBGROUP
#define SUBGROUP_ATTRIBUTE __attribute__((intel_reqd_sub_group_size(SUBGROUP)))
#else
#define SUBGROUP_ATTRIBUTE
#endif

// The hint tells a CPU compiler that the kernel is vectorised already.
#define KERNEL \
  __kernel     \
      __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1))) SUBGROUP_ATTRIBUTE VECTOR_HINT void
#if LANES == 1 && VECTOR > 1
#define VECTOR_HINT __attribute__((vec_type_hint(pack)))
#else
#define VECTOR_HINT
#endif

INLINE uint team_id(void) {
  return TEAMS == 1 ? 0 : INTERLEAVED ? local_id() % TEAMS : local_id() / LANES;
}

INLINE uint lane_id(void) {
  return TEAMS == 1 ? local_id() : INTERLEAVED ? local_id() / TEAMS : local_id() % LANES;
}
