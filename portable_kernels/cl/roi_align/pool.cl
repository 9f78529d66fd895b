// The value of one bin for one lane's channels. This file is both OpenCL C and C++.
//
// Constants: MODE, CACHE, PATCH_HEIGHT and PATCH_WIDTH (the bins that a work-group has), TAPS (the
// room in a bin's table), MAY_OVERFLOW (a table may be too short), BATCH (columns loaded at once).
// Table t is for row t of the patch, and table PATCH_HEIGHT + t for its column t.

#define AVERAGE 0
#define LARGEST_SAMPLE 1
#define LARGEST_CORNER 2

#define CACHE_NOTHING 0
#define CACHE_BOX 1
#define CACHE_WEIGHTS 2

#define TABLES (PATCH_HEIGHT + PATCH_WIDTH)
#define PATCH_BINS (PATCH_HEIGHT * PATCH_WIDTH)
#define SHORT_TABLE 32  // longer ones are summed in two stages, which keeps the rounding small

// Fills table t, and its entry in `counts`.
INLINE void fill_table(const Scene scene, const Box box, const Patch patch, int t,
                       TABLE Tap* tables, TABLE int* counts) {
  const bool is_row = t < PATCH_HEIGHT;
  const Axis axis = is_row ? box.down : box.across;
  const int bin = is_row ? patch.top + t : patch.left + t - PATCH_HEIGHT;
  const int length = is_row ? scene.height : scene.width;
  counts[t] = MODE == AVERAGE ? list_weights(axis, bin, length, 0, length, tables + t * TAPS, TAPS)
                              : list_samples(axis, bin, length, tables + t * TAPS, TAPS);
}

// Adds each listed pixel once. The loads of BATCH columns are in flight together.
INLINE void add_weighted(pack* value, const __global bits* map, const Strides x,
                         const TABLE Tap* rows, int row_count, const TABLE Tap* columns,
                         int column_count) {
  NO_UNROLL
  for (int first = 0; first < column_count; first += BATCH) {
    const __global bits* column[ROOM_FOR(BATCH)];
    real weight[ROOM_FOR(BATCH)];
    raw pixel[ROOM_FOR(BATCH)][ROOM_FOR(PACKS)];  // those past the last column stay zero
    pack sum[ROOM_FOR(PACKS)];
    UNROLL
    for (int b = 0; b < BATCH; b++) {
      const Tap tap = columns[min(first + b, column_count - 1)];
      column[b] = map + tap.pixel * x.column;
      weight[b] = tap.weight;
      EACH_PACK(p) pixel[b][p] = raw_zeros();
    }
    EACH_PACK(p) sum[p] = TAPS > SHORT_TABLE ? filled(0) : value[p];
    NO_UNROLL
    for (int r = 0; r < row_count; r++) {
      const Tap row = rows[r];
      const index offset = row.pixel * x.row;
      UNROLL
      for (int b = 0; b < BATCH; b++) {
        if (b == 0 || first + b < column_count) {
          EACH_PACK(p) pixel[b][p] = fetch_pack(column[b] + offset, x, p);
        }
      }
      UNROLL
      for (int b = 0; b < BATCH; b++) {
        EACH_PACK(p) sum[p] = add_scaled(sum[p], row.weight * weight[b], decode(pixel[b][p]));
      }
    }
    EACH_PACK(p) value[p] = TAPS > SHORT_TABLE ? value[p] + sum[p] : sum[p];
  }
}

// Takes one sample into `value`: added with the given share, or compared.
INLINE void take_sample(pack* value, const __global bits* map, const Strides x, Tap row, Tap column,
                        real share) {
  const __global bits* corner = map + (row.pixel * x.row + column.pixel * x.column);
  const index down = row.weight > 0 ? x.row : 0, right = column.weight > 0 ? x.column : 0;
  const real upper = (1 - row.weight) * share, lower = row.weight * share;
  const real left = 1 - column.weight;
  EACH_PACK(p) {
    const pack a = decode(fetch_pack(corner, x, p)) * (upper * left);
    const pack b = decode(fetch_pack(corner + right, x, p)) * (upper * column.weight);
    const pack c = decode(fetch_pack(corner + down, x, p)) * (lower * left);
    const pack d = decode(fetch_pack(corner + down + right, x, p)) * (lower * column.weight);
    const pack sample =
        MODE == LARGEST_CORNER ? larger(larger(a, b), larger(c, d)) : (a + b) + (c + d);
    value[p] = MODE == AVERAGE ? value[p] + sample : larger(value[p], sample);
  }
}

// Takes each sample where it is found, with no table. Returns whether all lie on the map.
INLINE bool take_samples(pack* value, const __global bits* map, const Strides x, const Scene scene,
                         const Box box, int bin_row, int bin_column) {
  const Samples rows = samples_near(box.down, bin_row, -1, scene.height);
  const Samples columns = samples_near(box.across, bin_column, -1, scene.width);
  const real share = MODE == AVERAGE ? 1 / box.down.grid / box.across.grid : 1;
  bool is_whole = rows.count >= box.down.grid && columns.count >= box.across.grid;
  NO_UNROLL
  for (int i = 0; i < rows.count; i++) {
    const Tap row = sample_at(rows, i, scene.height);
    pack line[ROOM_FOR(PACKS)];
    EACH_PACK(p) line[p] = MODE == AVERAGE ? filled(0) : value[p];
    NO_UNROLL
    for (int j = 0; j < columns.count; j++) {
      const Tap column = sample_at(columns, j, scene.width);
      if (row.pixel >= 0 && column.pixel >= 0) {
        take_sample(line, map, x, row, column, share);
      } else {
        is_whole = false;
      }
    }
    EACH_PACK(p) value[p] = MODE == AVERAGE ? value[p] + line[p] : line[p];
  }
  return is_whole;
}

// The bin in row i and column j of the patch. `map` is the lane's first channel in the box's image.
INLINE void pool_bin(pack* value, const __global bits* map, const Strides x, const Scene scene,
                     const Box box, const Patch patch, int i, int j, const TABLE Tap* tables,
                     const TABLE int* counts) {
  const bool has_tables = CACHE == CACHE_WEIGHTS;
  const int rows = has_tables ? counts[i] : 0, columns = has_tables ? counts[PATCH_HEIGHT + j] : 0;
  const TABLE Tap *row = tables + i * TAPS, *column = tables + (PATCH_HEIGHT + j) * TAPS;
  bool is_whole = rows >= box.down.grid && columns >= box.across.grid;
  EACH_PACK(p) value[p] = filled(MODE == AVERAGE ? box.blank : (real)-INFINITY);
  if (!has_tables || (MAY_OVERFLOW && max(rows, columns) > TAPS)) {
    is_whole = take_samples(value, map, x, scene, box, patch.top + i, patch.left + j);
  } else if (MODE == AVERAGE) {
    add_weighted(value, map, x, row, rows, column, columns);
  } else {
    NO_UNROLL
    for (int r = 0; r < rows; r++) {
      for (int c = 0; c < columns; c++) take_sample(value, map, x, row[r], column[c], 1);
    }
  }
  // A sample off the map counts as zero, and so does a bin with no samples.
  if (MODE != AVERAGE && !(is_whole && box.down.grid > 0 && box.across.grid > 0)) {
    EACH_PACK(p) value[p] = larger(value[p], filled(box.blank));
  }
}

// What a work-group has: one box, a patch of its bins, and SLICES slices from `slice` on.
typedef struct {
  int box, slice;
  Patch patch;
} Job;

// Consecutive work-groups have the same channels, which keeps those in the cache.
INLINE Job job_of(uint group, const Scene scene) {
  const uint patches = ONE_PATCH ? 1
                                 : patch_count(PATCH_HEIGHT, PATCH_WIDTH, scene.bins_down,
                                               scene.bins_across);
  const uint boxes = scene.box_count, rest = group / patches;
  Job job = {(int)(rest % boxes), (int)(rest / boxes * SLICES), {0, 0, PATCH_HEIGHT, PATCH_WIDTH}};
  if (!ONE_PATCH) {
    job.patch =
        patch_at(group % patches, PATCH_HEIGHT, PATCH_WIDTH, scene.bins_down, scene.bins_across);
  }
  return job;
}

// The slices that a launch covers. If `stride` is not 0, x is a copy that holds only them, each
// with its channels last and `stride` elements after the one before.
// clang-format off
#define PASS(X) X(int, first_slice) X(int, slice_count) X(index, slice_stride)
// clang-format on

typedef struct {
  PASS(AS_FIELD)
} Pass;

// From x's first element to the first channel of the launch's slice `slice`, in the box's image.
INLINE index slice_offset(const Strides x, const Scene scene, const Pass pass, int slice,
                          int image) {
  const int channel = first_channel(pass.first_slice + slice, scene.channels);
  return image * x.outer + (pass.slice_stride ? slice * pass.slice_stride : channel * x.channel);
}

// From y's first element to the patch's first bin, in that slice's first channel.
INLINE index result_offset(const Strides y, const Scene scene, const Pass pass, const Job job,
                           int slice) {
  return job.box * y.outer + first_channel(pass.first_slice + slice, scene.channels) * y.channel +
         job.patch.top * y.row + job.patch.left * y.column;
}
