// The row iterator: which elements a work-item owns.
//
// A row is the elements that are normalised together, wherever they lie in memory. The kept axes
// number the rows and the reduced axes the elements of a row, each list outermost first.
//
// A team owns one row and moves packs along it. With ACROSS, it owns VECTOR neighbouring rows, and
// a pack holds one element of each. A split row is cut into chunks, with a team for each. The team
// takes its packs in batches of SLOTS per lane, lane after lane.
//
// Elements that fill no pack are edges, at most EDGES per lane: those after the last pack and,
// with PEEL, those before the result's first boundary of PEEL elements. They go with the last batch
// of the row's first chunk. At least MARGIN elements follow the last pack, so that SHIFTED reads
// stay within their arrays.
//
// The first WHOLE_SLOTS of a cached row's slots exist in every lane, and need no bounds checks. The
// teams that pad the last work-group read those slots from the last row, and write nothing.
//
// Further constants: BRANCHLESS_READS (only with WHOLE_SLOTS), KEPT_AXES, REDUCED_AXES, BLOCK_IO,
// PARTIAL_PACKS (with ACROSS, VECTOR does not divide the last kept axis), DIVIDES_RUNS (there
// are several reduced axes, and indices have 32 bits).

typedef struct {
  index teams;     // in one chunk, or in a segment of it (see backward.cl)
  index columns;   // with ACROSS, the rows along the last kept axis
  index width;     // elements in a row
  index splits;    // chunks in a row
  index chunk;     // packs in a chunk
  index ahead;     // with PREFETCH, how many teams later the prefetched one comes
  real inv_count;  // 1 / width
  Axis kept[KEPT_AXES], reduced[REDUCED_AXES];  // with ACROSS, the last kept axis counts packs
#if DIVIDES_RUNS
  Divisor run;  // the size of the last reduced axis
#endif
  index first_team;  // of the segment
} Geometry;

#define POINTER(array) __global array##_bits* array;
typedef struct {
  EACH_ARRAY(POINTER)
} Arrays;

// One team's share of the work.
typedef struct {
  Geometry geometry;
  Arrays arrays;
  index team, split;
  index row;         // the number, among all segments, of the team whose row it reads
  bool active;       // false for the teams that pad the last work-group
  Offsets origin;    // of the row's first element
  bool has_later;    // there is a team to prefetch for
  Offsets later;     // its origin
  Offsets step;      // between the elements of a pack
  index begin, end;  // the chunk's packs
  int head, edges;   // the edges before the packs, and all of them
  int live;          // how many elements of a pack exist
} RowIterator;

#define PACK_LENGTH (ACROSS ? 1 : VECTOR)  // elements of one row in a pack
#define BATCH_PACKS (LANES * SLOTS)

INLINE uint chunk_groups(const Geometry* geometry) { return (geometry->teams + TEAMS - 1) / TEAMS; }

// The share of this work-item's team, if its work-group is number `group`.
INLINE RowIterator make_iterator(const Geometry* geometry, const Arrays* arrays, uint group,
                                 const bool split, const bool peel) {
  RowIterator iter = {*geometry, *arrays};
  // Work-groups that run at the same time take the same chunk, and so the same weights.
  const uint groups_per_chunk = chunk_groups(geometry);
  iter.split = split ? group / groups_per_chunk : 0;
  iter.team = (index)(group - iter.split * groups_per_chunk) * TEAMS + team_id();
  iter.active = TEAMS == 1 || iter.team < geometry->teams;
  const index team = geometry->first_team + (iter.active ? iter.team : geometry->teams - 1);
  iter.row = team;

  const Offsets zero = {0};
  Axis* const last_kept = &iter.geometry.kept[KEPT_AXES - 1];
  iter.step = ACROSS ? last_kept->stride : geometry->reduced[REDUCED_AXES - 1].stride;
  if (ACROSS) last_kept->stride = advance(zero, iter.step, VECTOR);
  iter.origin = unravel(zero, iter.geometry.kept, KEPT_AXES, team);
  iter.has_later = PREFETCH > 0 && iter.team < geometry->teams - geometry->ahead;
  if (iter.has_later)
    iter.later = unravel(zero, iter.geometry.kept, KEPT_AXES, team + geometry->ahead);
  iter.live = VECTOR;
  if (PARTIAL_PACKS) {
    iter.live = min((index)VECTOR, geometry->columns - team % last_kept->size * VECTOR);
  }

#if PEEL
  const uint address = (size_t)(arrays->RESULT + iter.origin.RESULT) / sizeof(*arrays->RESULT);
  if (peel) iter.head = min((index)(-address % PEEL), geometry->width);
#endif
  const index packs = (PASTE(u, INDEX))(geometry->width - iter.head - MARGIN) / PACK_LENGTH;
  iter.begin = split ? min(iter.split * geometry->chunk, packs) : 0;
  iter.end = !iter.active ? iter.begin : split ? min(iter.begin + geometry->chunk, packs) : packs;
  if (EDGES && iter.active && iter.split == 0) iter.edges = geometry->width - packs * PACK_LENGTH;
  return iter;
}

// The start of a chunk's last batch. Even a chunk without packs has one batch, for its edges.
INLINE index last_batch(const RowIterator* iter) {
  return iter->begin + max(iter->end - iter->begin - 1, (index)0) / BATCH_PACKS * BATCH_PACKS;
}

// One pack or edge of a batch.
typedef struct {
  bool exists;
  Offsets at;
  Extent extent;
  bool is_edge;
} Position;

// A true division for each pack would cost more than the pack's arithmetic.
INLINE Offsets element_at(const RowIterator* iter, index element) {
  const Axis* const axes = iter->geometry.reduced;
#if DIVIDES_RUNS
  const int last = REDUCED_AXES - 1;
  const index run = quotient(element, iter->geometry.run);
  const Offsets within = advance(iter->origin, axes[last].stride, element - run * axes[last].size);
  return unravel(within, axes, last, run);
#else
  return unravel(iter->origin, axes, REDUCED_AXES, element);
#endif
}

// In a `full` batch every pack is known to exist.
INLINE Position pack_position(const RowIterator* iter, index batch, const bool full, int slot) {
  const index number = batch + (index)lane_id() + slot * LANES;
  const bool whole = full || slot < WHOLE_SLOTS;
  Position pos = {whole || number < iter->end};
  const index element = iter->head + number * PACK_LENGTH;
  pos.at = element_at(iter, element);
  pos.extent.live = iter->live;
  pos.extent.lag = iter->head & 3;
#if BLOCK_IO
  pos.extent.block = whole || number - (index)(lane_id() % SUBGROUP) + SUBGROUP <= iter->end;
#endif
  return pos;
}

// Where to read for a slot. A load in a branch starts only once the loads before it have arrived,
// so with BRANCHLESS_READS a lane that lacks the slot reads its first one again, and drops the
// value.
INLINE Position read_position(const RowIterator* iter, index batch, const bool full, int slot) {
  Position pos = pack_position(iter, batch, full, slot);
  if (BRANCHLESS_READS && !pos.exists) pos.at = pack_position(iter, batch, full, 0).at;
  return pos;
}

INLINE Position edge_position(const RowIterator* iter, int slot) {
  const int number = slot * LANES + lane_id();
  Position pos = {number < iter->edges};
  const index element = number < iter->head ? number : iter->geometry.width - iter->edges + number;
  pos.at = advance(iter->origin, iter->step, element);
  pos.is_edge = true;
  return pos;
}
