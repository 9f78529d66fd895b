// From a block of modes to a chunk of their lines: the adjoint of analysis.cl.
//
// A task is TASK_COLUMNS columns of one line. It adds each kept mode into its slot, so the padding
// is never touched, and then runs the inverse FFTs.
//
// Constant: FIRST_SLOT, that of the first mode in every block.

#define COLUMN_SETS (COLUMNS / TASK_COLUMNS)

// Adds `count` modes, up to RADIX of them, the first of which belongs into FIRST_SLOT.
INLINE void add_modes(Complex z[TASK_COLUMNS][RADIX], const GROUP_MEMORY Complex* modes,
                      const GROUP_MEMORY Twiddle* twiddles, const int count) {
  EACH(j, RADIX) {
    if (j >= count) continue;
    const int slot = (FIRST_SLOT + j) % RADIX, mirror = (RADIX - slot) % RADIX;
    const Complex mode = modes[j];
    EACH(c, TASK_COLUMNS) {
      const Twiddle w = twiddles[j * TWIDDLE_PITCH + c * COLUMN_SETS];
#if IS_REAL
      z[c][slot] = complex_fma(mode, pair_conj(w.lo), z[c][slot]);
      z[c][mirror] = complex_fma(complex_conj(mode), w.hi, z[c][mirror]);
#else
      z[c][slot] = complex_fma(mode, pair_conj(w), z[c][slot]);
#endif
    }
  }
}

// What a mode is multiplied by before it goes into `modes`, for the chunk from point `first` on.
INLINE Complex prepared(Complex mode, const Axis axis, int first, int frequency) {
  const real gain = gain_of(axis, frequency);
  return CHUNKED ? complex_mul(mode, pair_conj(root(axis, first, frequency)) * gain)
                 : complex_scaled(mode, gain);
}

// `modes` is [LINES, MODE_PITCH]. The result goes to y, or with STAGED into the tile, where it is
// added to that of the blocks before if `adds`.
INLINE void synthesise(__global y_bits* y, const Lines lines, const Axis axis, int first,
                       const GROUP_MEMORY Complex* modes, const GROUP_MEMORY Twiddle* twiddles,
                       GROUP_MEMORY Complex* tile, bool adds) {
  EACH_TURN(turn, LINES * COLUMN_SETS) {
    const uint task = task_in(turn);
    const int line = STAGED || ACROSS ? task % LINES : task / COLUMN_SETS;
    const int set = STAGED || ACROSS ? task / LINES : task % COLUMN_SETS;
    const GROUP_MEMORY Complex* const own = modes + line * MODE_PITCH;
    Complex z[TASK_COLUMNS][RADIX];
    EACH(c, TASK_COLUMNS) EACH(slot, RADIX) z[c][slot] = complex_zero();
    const int whole = MODES - MODES % RADIX;
    for (int mode = 0; mode < whole; mode += RADIX) {
      add_modes(z, own + mode, twiddles + mode * TWIDDLE_PITCH + set, RADIX);
    }
    add_modes(z, own + whole, twiddles + whole * TWIDDLE_PITCH + set, MODES % RADIX);
    EACH(c, TASK_COLUMNS) {
      const int column = set + c * COLUMN_SETS;
      inverse_fft(z[c]);
#if STAGED
      EACH(row, RADIX) {
        GROUP_MEMORY Complex* const place = tile + tile_place(row, column, line);
        if (adds) z[c][row] = complex_add(z[c][row], *place);
        *place = z[c][row];
      }
#else
      write_column(y, lines, axis, first, line, column, z[c]);
#endif
    }
  }
}
