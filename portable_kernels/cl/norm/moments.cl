// Mean and variance in one read, without cancellation.
//
// Moments are sums of deviations from a centre that is kept next to the mean. Two sets of moments
// add once they share a centre (the update of Chan, Golub and LeVeque). The sum of deviations
// carries the bits of the mean that the centre cannot hold, so a row of 1e6 + noise is as accurate
// as the noise alone, and a constant row has a variance of exactly zero.
//
// Constants: CENTRE (without it the centre stays at zero), CACHE.

typedef struct {
  real count;
  stat centre;
  stat sum;      // of x - centre
  stat squares;  // of x - centre
  stat excess;   // what rounding has added to `squares`
} Moments;

INLINE Moments no_moments(stat centre) {
  const Moments moments = {0, centre, (stat)0, (stat)0, (stat)0};
  return moments;
}

// Kahan's sum keeps the error of a long row independent of its length.
INLINE void add_squares(Moments* moments, stat term) {
  if (!CACHE) term -= moments->excess;
  const stat total = moments->squares + term;
  if (!CACHE) moments->excess = isfinite(total) ? (total - moments->squares) - term : (stat)0;
  moments->squares = total;
}

INLINE void move_centre(Moments* moments, stat centre) {
  const stat shift = moments->centre - centre;
  const stat sum = moments->sum + moments->count * shift;
  add_squares(moments, shift * (moments->sum + sum));
  moments->sum = sum;
  moments->centre = centre;
}

// The sum of x - centre, for another centre.
INLINE stat sum_about(const Moments* moments, stat centre) {
  return moments->sum + moments->count * (moments->centre - centre);
}

// The mean once `count` more values have joined, whose deviations from the centre add to `sum`.
INLINE stat joint_mean(const Moments* moments, real count, stat sum) {
  return moments->centre + (moments->sum + sum) * (1 / max(moments->count + count, (real)1));
}

INLINE void add_moments(Moments* moments, Moments other) {
  if (CENTRE) {
    const stat mean = joint_mean(moments, other.count, sum_about(&other, moments->centre));
    move_centre(moments, mean);
    move_centre(&other, mean);
  }
  moments->count += other.count;
  moments->sum += other.sum;
  add_squares(moments, other.squares);
}

INLINE void add_batch(Moments* moments, const Batch* batch) {
  const real count = batch->packs * PACK_LENGTH + batch->edges;
  if (CENTRE) {
    pack packs = batch->body[0];
    real edges = 0;
    EACH_SLOT(slot)
      if (slot > 0) packs += batch->body[slot];
    EACH_EDGE(slot, batch) edges += batch->edge[slot];
    const stat total = EDGES ? fold(packs) + edges : fold(packs);
    const stat mean = joint_mean(moments, count, total - count * moments->centre);
    if (CACHE) {
      moments->centre = mean;  // the only batch: there are no earlier sums to move
    } else {
      move_centre(moments, mean);
    }
  }
  pack sums = 0, squares = 0;
  EACH_SLOT(slot) {
    if (!CENTRE || slot < batch->packs) {
      const pack deviation = CENTRE ? batch->body[slot] - moments->centre : batch->body[slot];
      sums += deviation;
      squares = fma(deviation, deviation, squares);
    }
  }
  stat sum = fold(sums), square = fold(squares);
  EACH_EDGE(slot, batch) {
    const stat deviation = batch->edge[slot] - moments->centre;
    sum += deviation;
    square = fma(deviation, deviation, square);
  }
  moments->count += count;
  if (CENTRE) moments->sum += sum;
  add_squares(moments, square);
}

typedef union {
  stat whole[2];
  real part[2 * STAT_SIZE];
} StatPair;

#define MOMENTS_SCRATCH(name) \
  TEAM_SCRATCH(name, (CENTRE ? 2 : 1) * STAT_SIZE, (CENTRE ? 3 : 1) * STAT_SIZE)

// Replaces each lane's moments with those of the team's `count` values. The mean is found as an
// offset from `pivot`, any one value of the row, which makes it exact for a constant row.
INLINE void join_team(Moments* moments, real count, stat pivot, __local real* scratch) {
  StatPair pair;
  if (CENTRE) {
    pair.whole[0] = sum_about(moments, pivot);
    team_sum(pair.part, STAT_SIZE, scratch, 0);
    move_centre(moments, pivot + pair.whole[0] * (1 / max(count, (real)1)));
  }
  pair.whole[0] = moments->squares;
  pair.whole[1] = moments->sum;
  team_sum(pair.part, (CENTRE ? 2 : 1) * STAT_SIZE, scratch, CENTRE ? STAT_SIZE : 0);
  moments->count = count;
  moments->squares = pair.whole[0];
  moments->sum = pair.whole[1];
}
