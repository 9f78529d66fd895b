// The tile of a pruned FFT as signal_cpu.cl sees it. Unless it is chunked, a line's rows follow
// each other in memory, and move as one run.

#define TILE_MEMORY __private
#define RUNS (CHUNKED ? RADIX : 1)

INLINE int run_length(const Axis axis, int first) {
  return CHUNKED ? live_width(axis, first) : RADIX * WIDTH;
}

INLINE index run_start(const Axis axis, int first, int run) {
  return first + run * row_points(axis);
}

INLINE pack* run_part(Complex* tile, int run, uint position, int line) {
  return CHUNKED ? tile_part(tile, run, position, line)
                 : tile_part(tile, position / WIDTH, position % WIDTH, line);
}

// From a number of this tile to the same of the next one, as a rule.
INLINE index distance_ahead(const Lines lines, const Axis axis, int first) {
  const bool is_last = first + CHUNK_POINTS >= row_points(axis);
  return is_last ? TILE_LINES * lines.stride[0] - first * axis.point_step
                 : CHUNK_POINTS * axis.point_step;
}
