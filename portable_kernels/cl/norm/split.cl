// The statistics of rows that are split across work-groups: norm_measure takes each chunk's
// moments, and norm_merge turns them into a transform for each row.
//
// Further constant: PEEL_SUMS (PEEL holds for the statistics too, and not only for the writing).

// What norm_measure leaves for each chunk of each team.
typedef struct {
  stat count, centre, sum, squares, root;
#if BACKWARD
  stat slope, cross;
#endif
} Partial;

KERNEL norm_measure(ARRAY_PARAMETERS, OUTPUT(partials), SCALAR_PARAMETERS) {
  MOMENTS_SCRATCH(scratch);
  GATHER_PARAMETERS;
  const Walk walk = locate(&geometry, &arrays, group_id(), true, PEEL_SUMS);
  Batch batch;
  stat root;
  const Moments moments = measure(&walk, &batch, load_pivot(&walk), guard, &root, scratch);
  if (walk.active && lane_id() == 0) {
    Partial partial = {(stat)moments.count, moments.centre, moments.sum, moments.squares, root};
#if BACKWARD
    partial.slope = moments.slope;
    partial.cross = moments.cross;
#endif
    START(partials, Partial)[(long)walk.team * geometry.splits + walk.split] = partial;
  }
}

// The moments of the team's whole row times root * root, from its `parts` partials.
INLINE Moments merge_scaled(const Walk* walk, const __global Partial* partials, index parts,
                            stat pivot, stat root, __local real* scratch) {
  Moments moments = no_moments(pivot * root * root);
  if (!walk->active) parts = 0;
  for (index part = lane_id(); part < parts; part += LANES) {
    const Partial partial = partials[(long)walk->team * parts + part];
    Moments chunk = {pack_first((pack)partial.count), partial.centre, partial.sum, partial.squares};
#if BACKWARD
    chunk.slope = partial.slope;
    chunk.cross = partial.cross;
#endif
    add_moments(&moments, RESCUE ? rescale(chunk, root / partial.root) : chunk);
  }
  join_team(&moments, walk->geometry.width, walk->geometry.share, pivot * root * root, scratch);
  return moments;
}

// Where the other kernels take each of a row's `runs` for a row, each gets the transform.
KERNEL norm_merge(ARRAY_PARAMETERS, INPUT(partials), OUTPUT(transforms), SCALAR_PARAMETERS,
                  long parts, long runs) {
  MOMENTS_SCRATCH(scratch);
  GATHER_PARAMETERS;
  const Walk walk = locate(&geometry, &arrays, group_id(), false, false);
  const stat pivot = load_pivot(&walk);
  Moments moments = merge_scaled(&walk, START(partials, Partial), parts, pivot, 1, scratch);
  const stat root = RESCUE ? choose_root(&moments, pivot, guard) : (stat)1;
  if (RESCUE && team_vote(ANY(root != 1), scratch)) {
    team_restart();
    moments = merge_scaled(&walk, START(partials, Partial), parts, pivot, root, scratch);
  }
  const Transform transform = make_transform(&moments, root * root, guard);
  for (index run = lane_id(); walk.active && run < runs; run += LANES)
    START(transforms, Transform)[walk.team * runs + run] = transform;
}
