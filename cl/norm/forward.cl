// The normalisations, on any axes and strides. row_iterator.cl says who owns which elements, and
// epilogue.cl what follows the division.
//
// norm_rows does everything in one launch. With CACHE a lane's whole share is one batch, which
// stays in registers; otherwise the row is read a second time. Rows that are split across
// work-groups take the two launches of split.cl, and then norm_apply.
//
// Further constants: ROW_PARAMETERS (see with_parameters), REVERSE (read again from the end, which
// is still in the cache), PEEL_SUMS (see split.cl), RESCALE_APART (a cached row that is rescaled
// has its own code for the results: where the two paths would join, a compiler that is short of
// registers spills the row), EARLY_WEIGHTS (see prefetch_parameters).
//
// y and sum may be x and residual. A work-item writes only elements that it has read itself, and
// the pivot, which the whole team reads, is read before the team's first reduction.

// A weight and a bias that are the same all along the team's row go into its transform.
INLINE Transform with_parameters(Transform transform, const RowIterator* iter) {
  if (!ROW_PARAMETERS) return transform;
  const Position first = {true, iter->origin, {iter->live}, !ACROSS};
  transform.gain *= first_of(weight_at(iter, first));
  transform.offset = first_of(affine((pack)transform.offset, iter, first));
  return transform;
}

// All but the gate.
INLINE pack normalise(pack value, const Transform* transform, const RowIterator* iter,
                      Position pos) {
  value = to_x_hat(value, transform);
  value = modulate(ROW_PARAMETERS ? value : affine(value, iter, pos), iter, pos);
#if HAS_SILU
  value = silu(value);
#endif
  return value;
}

#if HAS_GATE
// The gate is loaded with the row, so that it has arrived by the time of the results.
INLINE void load_gate(Batch* batch, const RowIterator* iter) {
  EACH_SLOT(slot) {
    const Position pos = read_position(iter, batch->start, batch->full, slot);
    if (BRANCHLESS_READS || pos.exists) batch->gate[slot] = LOAD(gate, pos);
  }
}
#define GATED(y, gate) ((y) * silu(gate))
#else
#define load_gate(batch, iter)
#define GATED(y, gate) (y)
#endif

// Writes y for a batch that has been multiplied by the transform's scale.
INLINE void store_result(const Batch* batch, const RowIterator* iter, const Transform* transform) {
  EACH_SLOT(slot) {
    const Position pos = read_position(iter, batch->start, batch->full, slot);
    if (BRANCHLESS_READS || pos.exists) {
      const pack y = GATED(normalise(batch->body[slot], transform, iter, pos), batch->gate[slot]);
      if (pos.exists) STORE(y, pos, y);
    }
  }
  EACH_EDGE(slot, batch->edges) {
    const Position pos = edge_position(iter, slot);
    PUT(y, pos, GATED(normalise(batch->edge[slot], transform, iter, pos), READ(gate, pos)));
  }
}

// The registers have no room for a batch's parameters, so each slot would wait for its own.
INLINE void prefetch_parameters(const RowIterator* iter, index start, const bool full) {
  EACH_SLOT(slot) {
    const Position pos = pack_position(iter, start, full, slot);
    if (HAS_WEIGHT && pos.exists) prefetch_near(iter->arrays.weight + pos.at.weight);
    if (HAS_BIAS && pos.exists) prefetch_near(iter->arrays.bias + pos.at.bias);
  }
}

INLINE void apply_batch(const RowIterator* iter, index start, const bool full,
                        const Transform* transform) {
  if (EARLY_WEIGHTS) prefetch_parameters(iter, start, full);
  Batch batch;
  load_batch(&batch, iter, start, full, PHASE == WHOLE_ROWS ? LAST_READ : PLAIN_READ);
  load_gate(&batch, iter);
  prefetch_batch(iter, start, full, PHASE == WHOLE_ROWS || REVERSE);
  store_sum(&batch, iter);
  if (RESCALE) scale_batch(&batch, transform->scale);
  store_result(&batch, iter, transform);
}

// Reads the team's chunk again and writes its results, but for a last batch that is `done`.
INLINE void apply(const RowIterator* iter, const Transform* transform, const bool done) {
  const index last = last_batch(iter);
  if (REVERSE && !done) apply_batch(iter, last, LAST, transform);
  NO_UNROLL
  for (index step = 0; step < last - iter->begin; step += BATCH_PACKS) {
    apply_batch(iter, REVERSE ? last - BATCH_PACKS - step : iter->begin + step, FULL, transform);
  }
  if (!REVERSE && !done) apply_batch(iter, last, LAST, transform);
}

#if PHASE == WHOLE_ROWS

KERNEL norm_rows(ARRAY_PARAMETERS, SCALAR_PARAMETERS) {
  MOMENTS_SCRATCH(scratch);
  UNPACK_PARAMETERS;
  const RowIterator iter = make_iterator(&geometry, &arrays, group_id(), false, PEEL_SUMS);
  if (WHOLE_SLOTS > 0 && TEAMS > 1 && team_may_leave(!iter.active)) return;
  Batch batch;
  if (CACHE) load_batch(&batch, &iter, 0, LAST, PLAIN_READ);
  const stat pivot = load_pivot(&iter);
  if (CACHE) load_gate(&batch, &iter);
  if (CACHE) prefetch_batch(&iter, 0, LAST, false);
  if (CACHE && !CENTRE) store_sum(&batch, &iter);
#if RESCALE_APART
  const Moments moments = measure_scaled(&iter, &batch, pivot, 1, scratch);
  const stat root = 1, chosen = choose_root(&moments, pivot, epsilon);
  if (team_vote(ANY(chosen != 1), scratch)) {
    const Moments scaled = measure_rescaled(&iter, &batch, pivot, chosen * chosen, scratch);
    const Transform transform =
        with_parameters(make_transform(&scaled, chosen * chosen, epsilon), &iter);
    if (iter.active) store_result(&batch, &iter, &transform);
    return;
  }
#else
  stat root;
  const Moments moments = measure(&iter, &batch, pivot, epsilon, &root, scratch);
#endif
  if (!iter.active) return;
  const Transform transform =
      with_parameters(make_transform(&moments, root * root, epsilon), &iter);
  const bool held = CACHE ? true : KEEPS_LAST_BATCH;
  if (held) store_result(&batch, &iter, &transform);
  if (!CACHE) {
    const RowIterator again = make_iterator(&geometry, &arrays, group_id(), false, true);
    apply(&again, &transform, held);
  }
}

#else

KERNEL norm_apply(ARRAY_PARAMETERS, INPUT(transforms), SCALAR_PARAMETERS) {
  UNPACK_PARAMETERS;
  const uint group = REVERSE ? group_count() - 1 - group_id() : group_id();
  const RowIterator iter = make_iterator(&geometry, &arrays, group, true, true);
  if (!iter.active) return;
  const Transform transform = with_parameters(START(transforms, Transform)[iter.team], &iter);
  apply(&iter, &transform, false);
}

#endif
