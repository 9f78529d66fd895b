// The tile of a full FFT as signal_cpu.cl sees it: one pack of lines, in one run.

#define RUNS 1
#define RUN_AHEAD 64  // the points by which prefetches lead

INLINE int run_length(const Axis axis, int first) { return axis.length * POINT_REALS; }

INLINE index run_start(const Axis axis, int first, int run) { return 0; }

INLINE __global pack* run_part(__global Complex* tile, int run, uint position, int line) {
  return (__global pack*)(tile + PADDED(position / 2)) + position % 2;
}

INLINE index distance_ahead(const Lines lines, const Axis axis, int first) {
  return RUN_AHEAD * axis.point_step;
}
