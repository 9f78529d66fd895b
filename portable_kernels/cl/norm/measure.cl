// The moments of a team's row, or of its chunk of a split row.
//
// Further constant: RESCUE (the dtype's squares can leave the range of `real`).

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
      prefetch_batch(walk, start, FULL);
      scale_batch(batch, scale);
      add_batch(&moments, batch, number++);
      add_slopes(&moments, batch, walk);
    }
    load_batch(batch, walk, last, LAST, PLAIN_READ);
    prefetch_batch(walk, last, LAST);
    scale_batch(batch, scale);
  }
  add_batch(&moments, batch, number);
  add_slopes(&moments, batch, walk);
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
