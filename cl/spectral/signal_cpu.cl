// On a CPU: moves a tile between the lines of x or y and packs that hold one point of VECTOR lines.
//
// Lines whose points are consecutive (UNIT_STEP) are transposed in registers, a square at a time.
// Lines that are consecutive themselves (ACROSS) are packs already. The rest go number by number.
// The file before this one says in which runs the tile moves.

#define WHOLE_PACK ((Extent){VECTOR, false, PLAIN_READ})

// From the start of a line to real number `position` of a run.
INLINE index run_offset(const Axis axis, int first, int run, uint position) {
  const index point = run_start(axis, first, run) + (int)(position / POINT_REALS);
  return UNIT_STEP ? point * POINT_REALS + (int)(position % POINT_REALS)
                   : point * axis.point_step + (int)(position % POINT_REALS);
}

// Fills `starts` for one pack of lines, and says whether they are consecutive in memory.
INLINE bool find_starts(const Lines lines, int line, index* starts) {
  bool consecutive = ACROSS;
  EACH(k, VECTOR) {
    starts[k] = line_start(lines, line * VECTOR + k);
    consecutive &= starts[k] == starts[0] + k * POINT_REALS;
  }
  return consecutive;
}

INLINE void read_tile(const __global x_bits* x, const Lines lines, const Axis axis, int first,
                      TILE_MEMORY Complex* tile) {
  const int length = run_length(axis, first);
  const index ahead = distance_ahead(lines, axis, first);
  NO_UNROLL
  for (int line = 0; line < LINES; line++) {
    index starts[VECTOR];
    const bool consecutive = find_starts(lines, line, starts);
    NO_UNROLL
    for (int run = 0; run < RUNS; run++) {
      if (UNIT_STEP && length >= VECTOR) {
        NO_UNROLL
        for (int next = 0; next < length; next += VECTOR) {
          const int position =
              min(next, length - VECTOR);  // the last square overlaps the one before
          const __global x_bits* p = x + run_offset(axis, first, run, position);
          pack square[VECTOR];
          EACH(k, VECTOR) {
            square[k] = x_load(p + starts[k], 1, WHOLE_PACK);
            prefetch_line(p + starts[k] + ahead);
          }
          transpose_packs(square);
          EACH(k, VECTOR) *run_part(tile, run, position + k, line) = square[k];
        }
      } else if (consecutive) {
        for (int position = 0; position < length; position += POINT_REALS) {
          const __global x_bits* p = x + starts[0] + run_offset(axis, first, run, position);
          prefetch_line(p + ahead);
          if (IS_REAL) {
            *run_part(tile, run, position, line) = x_load(p, 1, WHOLE_PACK);
          } else {
            *(TILE_MEMORY Complex*)run_part(tile, run, position, line) = x_load_lanes(p, VECTOR);
          }
        }
      } else {
        NO_UNROLL
        for (int position = 0; position < length; position++) {
          const __global x_bits* p = x + run_offset(axis, first, run, position);
          TILE_MEMORY real* const lanes = (TILE_MEMORY real*)run_part(tile, run, position, line);
          for (int k = 0; k < VECTOR; k++) lanes[k] = x_load_one(p + starts[k]);
        }
      }
    }
  }
}

INLINE void write_tile(__global y_bits* y, const Lines lines, const Axis axis, int first,
                       TILE_MEMORY Complex* tile) {
  const int length = run_length(axis, first);
  const index ahead = distance_ahead(lines, axis, first);
  NO_UNROLL
  for (int line = 0; line < LINES; line++) {
    index starts[VECTOR];
    const bool consecutive = find_starts(lines, line, starts);
    const int live = min((index)VECTOR, lines.count - lines.first - line * VECTOR);
    NO_UNROLL
    for (int run = 0; run < RUNS; run++) {
      if (UNIT_STEP && length >= VECTOR && live == VECTOR) {
        NO_UNROLL
        for (int next = 0; next < length; next += VECTOR) {
          const int position = min(next, length - VECTOR);
          __global y_bits* p = y + run_offset(axis, first, run, position);
          pack square[VECTOR];
          EACH(k, VECTOR) square[k] = *run_part(tile, run, position + k, line);
          transpose_packs(square);
          EACH(k, VECTOR) {
            y_store(p + starts[k], 1, WHOLE_PACK, square[k]);
            prefetch_line(p + starts[k] + ahead);
          }
        }
      } else if (consecutive && live == VECTOR) {
        for (int position = 0; position < length; position += POINT_REALS) {
          __global y_bits* p = y + starts[0] + run_offset(axis, first, run, position);
          prefetch_line(p + ahead);
          if (IS_REAL) {
            y_store(p, 1, WHOLE_PACK, *run_part(tile, run, position, line));
          } else {
            y_store_lanes(p, VECTOR, *(TILE_MEMORY Complex*)run_part(tile, run, position, line));
          }
        }
      } else {
        NO_UNROLL
        for (int position = 0; position < length; position++) {
          __global y_bits* p = y + run_offset(axis, first, run, position);
          const TILE_MEMORY real* const lanes =
              (TILE_MEMORY real*)run_part(tile, run, position, line);
          for (int k = 0; k < live; k++) y_store_one(p + starts[k], lanes[k]);
        }
      }
    }
  }
}
