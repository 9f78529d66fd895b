// The moments of a team's row, or of its chunk of a split row.
//
// Further constants: RESCALE (the dtype's squares can leave the range of `real`), TWO_PASS_BATCHES
// (the most batches that share a centre; above 1 only forward, with CENTRE and without
// COARSE_CENTRE).

// The last batch of a row is still in registers when it has been measured. The forward pass writes
// it from there, unless that needs other packs, the unscaled sum, or more than the batch.
#if PHASE == WHOLE_ROWS && !BACKWARD && PEEL_SUMS && !(HAS_RESIDUAL || HAS_GATE || QUANTISES)
#define KEEPS_LAST_BATCH 1
#else
#define KEEPS_LAST_BATCH 0
#endif

INLINE stat load_pivot(const RowIterator* iter) {
  if (!CENTRE || !(iter->active || WHOLE_SLOTS > 0)) return 0;
  const Position first = {true, iter->origin, {iter->live, false, PLAIN_READ}};
#if ACROSS
#define PIVOT(array) LOAD(array, first)
#else
#define PIVOT(array) LOAD_ONE(array, first)
#endif
#if HAS_RESIDUAL
  return first_of(sum_round((pack)(PIVOT(x) + PIVOT(residual))));
#else
  return PIVOT(x);
#endif
}

// Adds the full batches from `start` to `end`, times `scale`, about one centre. They are read
// twice, the second time from the nearest cache. That costs a CPU less than moving the centre for
// each, where the next step waits for a sum across a register.
INLINE void add_two_pass(Moments* moments, const RowIterator* iter, Batch* batch, index start,
                         index end, stat scale) {
  pack total = -(real)0, sums = -(real)0, squares = 0;
  NO_UNROLL
  for (index at = start; at < end; at += BATCH_PACKS) {
    load_batch(batch, iter, at, FULL, PLAIN_READ);
    scale_batch(batch, scale);
    pack packs = -(real)0;
    EACH_SLOT(slot) packs += batch->body[slot];
    total += packs;
  }
  const real count = (end - start) / LANES * PACK_LENGTH;
  move_centre(moments, joint_mean(moments, count, horizontal_sum(total) - count * moments->centre));
  NO_UNROLL
  for (index at = start; at < end; at += BATCH_PACKS) {
    load_batch(batch, iter, at, FULL, PLAIN_READ);
    prefetch_batch(iter, at, FULL, false);
    scale_batch(batch, scale);
    pack sum = -(real)0, square = 0;
    EACH_SLOT(slot) {
      const pack deviation = batch->body[slot] - moments->centre;
      sum += deviation;
      square = fma(deviation, deviation, square);
    }
    sums += sum;
    squares += square;
  }
  moments->count += count;
  moments->sum += horizontal_sum(sums);
  add_squares(moments, horizontal_sum(squares));
}

// The moments of the team's chunk times `scale`. This leaves the chunk's last batch, scaled, in
// `batch`. With CACHE that is the only batch, and the caller has put it there already.
INLINE Moments measure_scaled(const RowIterator* iter, Batch* batch, stat pivot, stat scale,
                              __local real* scratch) {
  Moments moments = no_moments(pivot * scale);
  index number = 0;
  if (!CACHE) {
    const index last = last_batch(iter);
    NO_UNROLL
    for (index start = iter->begin; start < last; start += TWO_PASS_BATCHES * BATCH_PACKS) {
      if (TWO_PASS_BATCHES > 1) {
        add_two_pass(&moments, iter, batch, start,
                     min(start + TWO_PASS_BATCHES * BATCH_PACKS, last), scale);
        continue;
      }
      load_batch(batch, iter, start, FULL, PLAIN_READ);
      prefetch_batch(iter, start, FULL, false);
      scale_batch(batch, scale);
      follow_baseline(&moments, batch, iter);
      add_batch(&moments, batch, number++);
      add_gradient_sums(&moments, batch, iter);
    }
    load_batch(batch, iter, last, LAST, KEEPS_LAST_BATCH ? LAST_READ : PLAIN_READ);
    prefetch_batch(iter, last, LAST, false);
    scale_batch(batch, scale);
  }
  if (!CACHE) follow_baseline(&moments, batch, iter);
  add_batch(&moments, batch, number);
  if (CACHE) follow_baseline(&moments, batch, iter);  // late, to let dy and the weight arrive
  add_gradient_sums(&moments, batch, iter);
  const real count = (iter->end - iter->begin) * PACK_LENGTH + iter->edges;
  const real inv_count = PHASE == WHOLE_ROWS ? iter->geometry.inv_count : 1 / max(count, (real)1);
  reduce_moments(&moments, count, inv_count, pivot * scale, scratch);
  return moments;
}

// Measures a chunk again, multiplied by the `scale` that brings its squares into range.
INLINE Moments measure_rescaled(const RowIterator* iter, Batch* batch, stat pivot, stat scale,
                                __local real* scratch) {
  team_restart();
  if (CACHE) scale_batch(batch, scale);
  return measure_scaled(iter, batch, pivot, scale, scratch);
}

// The moments of the team's chunk, scaled into range. Sets `root` to the root of the scale.
INLINE Moments measure(const RowIterator* iter, Batch* batch, stat pivot, real epsilon, stat* root,
                       __local real* scratch) {
  Moments moments = measure_scaled(iter, batch, pivot, 1, scratch);
  if (CACHE && CENTRE) store_sum(batch, iter);  // in place, only now has each lane read the pivot
  *root = 1;
  if (RESCALE) {
    const stat chosen = choose_root(&moments, pivot, epsilon);
    if (team_vote(ANY(chosen != 1), scratch)) {
      *root = chosen;
      moments = measure_rescaled(iter, batch, pivot, chosen * chosen, scratch);
    }
  }
  return moments;
}
