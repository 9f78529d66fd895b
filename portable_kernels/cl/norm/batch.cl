// A batch is the part of a row that one work-item holds in registers at a time.
//
// Constants: SLOTS, EDGES, CENTRE (subtract the mean), HAS_RESIDUAL, HAS_WEIGHT, HAS_BIAS,
// PREFETCH_Y (a write has to fetch its cache line first).

// A statistic is a number per row, so a pack of them when a team owns several rows.
#if ACROSS
typedef pack stat;
#define STAT_SIZE VECTOR
#define fold(value) (value)
#define first_of(value) (value)
#else
typedef real stat;
#define STAT_SIZE 1
#define fold(value) pack_sum(value)
#define first_of(value) pack_first(value)
#endif

// Unrolling keeps a batch in registers. Past these counts it would only slow the compiler down.
#if SLOTS <= 32
#define EACH_SLOT(slot) \
  UNROLL                \
  for (int slot = 0; slot < SLOTS; slot++)
#else
#define EACH_SLOT(slot) \
  NO_UNROLL             \
  for (int slot = 0; slot < SLOTS; slot++)
#endif
#if EDGES <= 4
#define EACH_EDGE(slot, batch)             \
  UNROLL                                   \
  for (int slot = 0; slot < EDGES; slot++) \
    if (slot < (batch)->edges)
#else
#define EACH_EDGE(slot, batch) \
  NO_UNROLL                    \
  for (int slot = 0; slot < (batch)->edges; slot++)
#endif

// Every batch of a chunk but the last is full, and needs no bounds checks.
#define FULL true
#define LAST false

typedef struct {
  index start;  // the first pack of lane 0
  bool full;
  int packs, edges;  // how many of each exist; the other packs are zero
  pack body[SLOTS];
  real edge[EDGES ? EDGES : 1];
} Batch;

// y = ((x * scale - centre) * gain + offset) * weight + bias
typedef struct {
  stat scale, centre, gain, offset;
} Transform;

#define LOAD(array, place) \
  array##_load(walk->arrays.array + (place).at.array, walk->step.array, (place).extent)
#define STORE(array, place, value) \
  array##_store(walk->arrays.array + (place).at.array, walk->step.array, (place).extent, value)
#define LOAD_ONE(array, place) array##_load_one(walk->arrays.array + (place).at.array)
#define STORE_ONE(array, place, value) \
  array##_store_one(walk->arrays.array + (place).at.array, value)

// How many of the numbers lane, lane + LANES, ... are below `limit`.
INLINE int lane_share(int limit) { return (uint)(limit + LANES - 1 - lane_id()) / LANES; }

INLINE bool has_pack(const Batch* batch, int slot) {
  return slot < WHOLE_SLOTS || slot < batch->packs;
}

// Loads x, or x + residual rounded to the stored type, as the separate operations would give it.
INLINE void load_batch(Batch* batch, const Walk* walk, index start, const bool full,
                       const int use) {
  batch->start = start;
  batch->full = full;
  batch->packs =
      full || WHOLE_SLOTS == SLOTS ? SLOTS : lane_share(min(walk->end - start, (index)BATCH_PACKS));
  batch->edges = EDGES && !full ? lane_share(walk->edges) : 0;
  EACH_SLOT(slot) {
    Place place = pack_place(walk, start, full, slot);
    place.extent.use = use;
    pack value = 0, residual = 0;
    if (place.exists) {
      value = LOAD(x, place);
      if (HAS_RESIDUAL) residual = LOAD(residual, place);
    }
    batch->body[slot] = HAS_RESIDUAL ? sum_round(value + residual) : value;
  }
  EACH_EDGE(slot, batch) {
    const Place place = edge_place(walk, slot);
    real value = LOAD_ONE(x, place);
    if (HAS_RESIDUAL) value = pack_first(sum_round((pack)(value + LOAD_ONE(residual, place))));
    batch->edge[slot] = value;
  }
}

// Fetches the same batch of a later team into the cache, so that memory is busy while this one
// computes and waits.
INLINE void prefetch_batch(const Batch* batch, const Walk* walk) {
  if (!walk->has_later) return;
  Walk later = *walk;
  later.origin = walk->later;
  EACH_SLOT(slot) {
    const Place place = pack_place(&later, batch->start, batch->full, slot);
    if (place.exists) {
      prefetch_line(walk->arrays.x + place.at.x);
      if (HAS_RESIDUAL) prefetch_line(walk->arrays.residual + place.at.residual);
      if (PREFETCH_Y) prefetch_line(walk->arrays.y + place.at.y);
    }
  }
}

INLINE void scale_batch(Batch* batch, stat scale) {
  EACH_SLOT(slot) batch->body[slot] *= scale;
  EACH_EDGE(slot, batch) batch->edge[slot] *= pack_first((pack)scale);
}

INLINE void store_sum(const Batch* batch, const Walk* walk) {
  if (!HAS_RESIDUAL) return;
  EACH_SLOT(slot) {
    const Place place = pack_place(walk, batch->start, batch->full, slot);
    if (place.exists) STORE(sum, place, batch->body[slot]);
  }
  EACH_EDGE(slot, batch) STORE_ONE(sum, edge_place(walk, slot), batch->edge[slot]);
}

// The fused operations are spelt out, so that an element gets the same bits as a pack or an edge.
INLINE pack normalise(pack value, const Transform* transform, pack weight, pack bias) {
  const pack gain = transform->gain, offset = transform->offset;
  value = CENTRE ? fma(value - transform->centre, gain, offset) : value * gain;
  return HAS_BIAS ? fma(value, weight, bias) : value * weight;
}

// Writes y for a batch that has been multiplied by the transform's scale.
INLINE void store_result(const Batch* batch, const Walk* walk, const Transform* transform) {
  EACH_SLOT(slot) {
    const Place place = pack_place(walk, batch->start, batch->full, slot);
    if (place.exists) {
      const pack weight = HAS_WEIGHT ? LOAD(weight, place) : (pack)1;
      const pack bias = HAS_BIAS ? LOAD(bias, place) : (pack)0;
      STORE(y, place, normalise(batch->body[slot], transform, weight, bias));
    }
  }
  EACH_EDGE(slot, batch) {
    const Place place = edge_place(walk, slot);
    const pack weight = HAS_WEIGHT ? LOAD_ONE(weight, place) : 1;
    const pack bias = HAS_BIAS ? LOAD_ONE(bias, place) : 0;
    STORE_ONE(y, place, pack_first(normalise(batch->edge[slot], transform, weight, bias)));
  }
}
