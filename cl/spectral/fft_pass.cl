// One pass of Stockham's FFT over the SIZE values in a work-item's registers. A program holds a
// copy of this file for each factor of SIZE.
//
// Constants, for this copy only: PASS (the function's name), SIZE, FACTOR (1, 2, 4 or any odd
// number), DONE (the product of the factors before it), FIRST_ROOT (of this size, in ROOTS).

INLINE void PASS(Complex* z) {
#if FACTOR > 1
  Complex next[SIZE];
  EACH(butterfly, SIZE / FACTOR) {
    const int k = butterfly % DONE;
    Complex v[FACTOR];
    EACH(r, FACTOR) {
      v[r] = rotated(z[butterfly + r * (SIZE / FACTOR)], r * k * (SIZE / (DONE * FACTOR)), SIZE,
                     FIRST_ROOT);
    }
    Complex* const out = next + (butterfly - k) * FACTOR + k;
#if FACTOR == 2
    out[0] = complex_add(v[0], v[1]);
    out[DONE] = complex_sub(v[0], v[1]);
#elif FACTOR == 4
    const Complex even = complex_add(v[0], v[2]), odd = complex_add(v[1], v[3]);
    const Complex near = complex_sub(v[0], v[2]), far = times_minus_i(complex_sub(v[1], v[3]));
    out[0] = complex_add(even, odd);
    out[DONE] = complex_add(near, far);
    out[2 * DONE] = complex_sub(even, odd);
    out[3 * DONE] = complex_sub(near, far);
#else
    // Values r and FACTOR - r meet the same cosines, and so do those results.
    Complex sums[FACTOR / 2], differences[FACTOR / 2];
    out[0] = v[0];
    EACH(r, FACTOR / 2) {
      sums[r] = complex_add(v[r + 1], v[FACTOR - 1 - r]);
      differences[r] = complex_sub(v[r + 1], v[FACTOR - 1 - r]);
      out[0] = complex_add(out[0], sums[r]);
    }
    EACH(j, FACTOR / 2) {
      Complex cosines = v[0], sines = complex_zero();
      EACH(r, FACTOR / 2) {
        const pair w = root_at(FIRST_ROOT + (r + 1) * (j + 1) % FACTOR * (SIZE / FACTOR));
        cosines = scaled_and_added(sums[r], w.x, cosines);
        sines = scaled_and_added(differences[r], -w.y, sines);
      }
      out[(j + 1) * DONE] = complex_add(cosines, times_minus_i(sines));
      out[(FACTOR - 1 - j) * DONE] = complex_sub(cosines, times_minus_i(sines));
    }
#endif
  }
  EACH(j, SIZE) z[j] = next[j];
#endif
}
