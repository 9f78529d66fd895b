// RMS norm, layer norm and MVN, on any axes and strides. walk.cl says who owns which elements.
//
// norm_rows does everything in one launch. With CACHE a lane's whole share is one batch, which
// stays in registers; otherwise the row is read a second time. Rows that are split across
// work-groups take three launches: norm_measure, norm_merge and norm_apply.
//
// Further constants: STAGE (which kernels to build), RESCUE (the dtype's squares can leave the
// range of `real`), REVERSE (read again from the end, which is still in the cache), PEEL_SUMS (PEEL
// holds for the statistics too, and not only for the writing), GEOMETRY_PARAMETERS and GEOMETRY
// (the scalar arguments that make up a Geometry, and its initialiser).
//
// y and sum may be x and residual. A work-item writes only elements that it has read itself, and
// the pivot, which the whole team reads, is read before the team's first reduction.

#define WHOLE_ROWS 0
#define STATISTICS 1
#define RESULTS 2

#define ARRAY_PARAMETERS \
  INPUT(x), INPUT(residual), UNALIASED_INPUT(weight), UNALIASED_INPUT(bias), OUTPUT(y), OUTPUT(sum)
#define SCALAR_PARAMETERS real guard, real share, GEOMETRY_PARAMETERS

#define GATHER_PARAMETERS                                                            \
  const Geometry geometry = GEOMETRY;                                                \
  const Arrays arrays = {START(x, x_bits),           START(residual, residual_bits), \
                         START(weight, weight_bits), START(bias, bias_bits),         \
                         START(y, y_bits),           START(sum, sum_bits)}

INLINE stat load_pivot(const Walk* walk) {
  if (!CENTRE || !(walk->active || WHOLE_SLOTS > 0)) return 0;
  const Place first = {true, walk->origin, {walk->live, false, PLAIN_READ}};
#if ACROSS
  return LOAD(x, first);
#else
  return LOAD_ONE(x, first);
#endif
}

// The moments of the team's chunk times `scale`. This leaves the chunk's last batch, scaled, in
// `batch`. With CACHE that is the only batch, and the caller has put it there already.
INLINE Moments measure_scaled(const Walk* walk, Batch* batch, stat pivot, stat scale,
                              __local real* scratch) {
  Moments moments = no_moments(pivot * scale);
  index number = 0;
  if (!CACHE) {
    const index last = last_batch(walk);
    NO_UNROLL
    for (index start = walk->begin; start < last; start += BATCH_PACKS) {
      load_batch(batch, walk, start, FULL, PLAIN_READ);
      prefetch_batch(batch, walk);
      scale_batch(batch, scale);
      add_batch(&moments, batch, number++);
    }
    load_batch(batch, walk, last, LAST, PLAIN_READ);
    prefetch_batch(batch, walk);
    scale_batch(batch, scale);
  }
  add_batch(&moments, batch, number);
  const real count = (walk->end - walk->begin) * PACK_LENGTH + walk->edges;
  const real share = STAGE == WHOLE_ROWS ? walk->geometry.share : 1 / max(count, (real)1);
  join_team(&moments, count, share, pivot * scale, scratch);
  return moments;
}

// The moments of the team's chunk, scaled into range. Sets `root` to the root of the scale.
INLINE Moments measure(const Walk* walk, Batch* batch, stat pivot, real guard, stat* root,
                       __local real* scratch) {
  Moments moments = measure_scaled(walk, batch, pivot, 1, scratch);
  *root = 1;
  if (RESCUE) {
    const stat chosen = choose_root(&moments, pivot, guard);
    if (team_vote(ANY(chosen != 1), scratch)) {
      team_restart();
      *root = chosen;
      if (CACHE) scale_batch(batch, chosen * chosen);
      moments = measure_scaled(walk, batch, pivot, chosen * chosen, scratch);
    }
  }
  return moments;
}

INLINE void apply_batch(const Walk* walk, index start, const bool full,
                        const Transform* transform) {
  Batch batch;
  load_batch(&batch, walk, start, full, STAGE == WHOLE_ROWS ? LAST_READ : PLAIN_READ);
  store_sum(&batch, walk);
  if (RESCUE) scale_batch(&batch, transform->scale);
  store_result(&batch, walk, transform);
}

// Reads the team's chunk again and writes its results, but for a last batch that is `done`.
INLINE void apply(const Walk* walk, const Transform* transform, const bool done) {
  const index last = last_batch(walk);
  if (REVERSE && !done) apply_batch(walk, last, LAST, transform);
  NO_UNROLL
  for (index step = 0; step < last - walk->begin; step += BATCH_PACKS) {
    apply_batch(walk, REVERSE ? last - BATCH_PACKS - step : walk->begin + step, FULL, transform);
  }
  if (!REVERSE && !done) apply_batch(walk, last, LAST, transform);
}

#if STAGE == WHOLE_ROWS

KERNEL norm_rows(ARRAY_PARAMETERS, SCALAR_PARAMETERS) {
  MOMENTS_SCRATCH(scratch);
  GATHER_PARAMETERS;
  const Walk walk = locate(&geometry, &arrays, group_id(), false, PEEL_SUMS);
  if (WHOLE_SLOTS > 0 && TEAMS > 1 && team_may_leave(!walk.active)) return;
  Batch batch;
  if (CACHE) load_batch(&batch, &walk, 0, LAST, PLAIN_READ);
  const stat pivot = load_pivot(&walk);
  if (CACHE) prefetch_batch(&batch, &walk);
  if (CACHE) store_sum(&batch, &walk);
  stat root;
  const Moments moments = measure(&walk, &batch, pivot, guard, &root, scratch);
  if (!walk.active) return;
  const Transform transform = make_transform(&moments, root * root, guard);
  // The last batch is still in registers. It serves unless the writing needs other packs, or the
  // unscaled sum.
  const bool held = CACHE ? true : PEEL_SUMS ? !HAS_RESIDUAL : false;
  if (held) store_result(&batch, &walk, &transform);
  if (!CACHE) {
    const Walk again = locate(&geometry, &arrays, group_id(), false, true);
    apply(&again, &transform, held);
  }
}

#elif STAGE == STATISTICS

// What norm_measure leaves for each chunk of each team.
typedef struct {
  stat count, centre, sum, squares, root;
} Partial;

KERNEL norm_measure(ARRAY_PARAMETERS, OUTPUT(partials), SCALAR_PARAMETERS) {
  MOMENTS_SCRATCH(scratch);
  GATHER_PARAMETERS;
  const Walk walk = locate(&geometry, &arrays, group_id(), true, PEEL_SUMS);
  Batch batch;
  stat root;
  const Moments moments = measure(&walk, &batch, load_pivot(&walk), guard, &root, scratch);
  if (walk.active && lane_id() == 0) {
    const Partial partial = {(stat)moments.count, moments.centre, moments.sum, moments.squares,
                             root};
    START(partials, Partial)[(long)walk.team * geometry.splits + walk.split] = partial;
  }
}

// The moments of the team's whole row times root * root.
INLINE Moments merge_scaled(const Walk* walk, const __global Partial* partials, stat pivot,
                            stat root, __local real* scratch) {
  Moments moments = no_moments(pivot * root * root);
  const index splits = walk->active ? walk->geometry.splits : 0;
  for (index split = lane_id(); split < splits; split += LANES) {
    const Partial partial = partials[(long)walk->team * splits + split];
    const Moments chunk = {
        pack_first((pack)partial.count), partial.centre, partial.sum, partial.squares, (stat)0, 0};
    add_moments(&moments, RESCUE ? rescale(chunk, root / partial.root) : chunk);
  }
  join_team(&moments, walk->geometry.width, walk->geometry.share, pivot * root * root, scratch);
  return moments;
}

KERNEL norm_merge(ARRAY_PARAMETERS, INPUT(partials), OUTPUT(transforms), SCALAR_PARAMETERS) {
  MOMENTS_SCRATCH(scratch);
  GATHER_PARAMETERS;
  const Walk walk = locate(&geometry, &arrays, group_id(), false, false);
  const stat pivot = load_pivot(&walk);
  Moments moments = merge_scaled(&walk, START(partials, Partial), pivot, 1, scratch);
  const stat root = RESCUE ? choose_root(&moments, pivot, guard) : (stat)1;
  if (RESCUE && team_vote(ANY(root != 1), scratch)) {
    team_restart();
    moments = merge_scaled(&walk, START(partials, Partial), pivot, root, scratch);
  }
  if (walk.active && lane_id() == 0) {
    START(transforms, Transform)[walk.team] = make_transform(&moments, root * root, guard);
  }
}

#else

KERNEL norm_apply(ARRAY_PARAMETERS, INPUT(transforms), SCALAR_PARAMETERS) {
  GATHER_PARAMETERS;
  const uint group = REVERSE ? group_count() - 1 - group_id() : group_id();
  const Walk walk = locate(&geometry, &arrays, group, true, true);
  if (!walk.active) return;
  const Transform transform = START(transforms, Transform)[walk.team];
  apply(&walk, &transform, false);
}

#endif
