// Bluestein's tables, each as long as the FFT: the spectrum of the filter, and then the chirp.
//
// The chirp at t is the twiddle of t^2 on the axis `chirp`. The filter is its conjugate at each
// difference between a wanted frequency and a point, which is from `chirp_lowest` on, `chirp_modes`
// times. One work-group does it all.

KERNEL spectral_chirp(OUTPUT(workspace), OUTPUT(tables), AXIS_PARAMETERS(chirp), FFT_PARAMETERS) {
  DECLARE_TILE;
  AXIS(chirp);
  const Fft fft = FFT;
  __global pair* const tables = START(tables, pair);
  EACH_OF_GROUP(place, fft_length) {
    const int t = chirp.lowest + place;
    const pair w = place < chirp.modes ? pair_conj(twiddle_at(chirp, t, t)) : 0;
    tile[PADDED((t + fft_length) % fft_length)] = w;
    tables[fft_length + place] = twiddle_at(chirp, place, place);
  }
  transform(tile, copy, fft, tables, IN_FREQUENCY, false);
  EACH_OF_GROUP(place, fft_length) tables[place] = tile[PADDED(place)] / fft_length;
}
