// Twiddle factors: constants for the FFT in registers, and computed ones for a whole line.
//
// Constants: ROOTS (the cosine and sine of -2 pi t / size, for each size of FFT in registers and
// each t below it), IS_REAL, LEAKS (see pruned_fft.cl).

#define POINT_REALS (IS_REAL ? 1 : 2)

__constant real ROOT_PARTS[] = {ROOTS};

INLINE pair root_at(int number) {
  return (pair)(ROOT_PARTS[2 * number], ROOT_PARTS[2 * number + 1]);
}

INLINE Complex times_minus_i(Complex z) { return complex_of(z.y, -z.x); }

INLINE Complex scaled_and_added(Complex z, real s, Complex sum) {
  return complex_of(fma(z.x, (pack)s, sum.x), fma(z.y, (pack)s, sum.y));
}

// z times root t of a size whose roots start at `first`. Quarter turns cost nothing.
INLINE Complex rotated(Complex z, const int t, const int size, const int first) {
  if (t == 0) return z;
  if (4 * t == size) return times_minus_i(z);
  if (2 * t == size) return complex_of(-z.x, -z.y);
  if (4 * t == 3 * size) return complex_of(-z.y, z.x);
  return complex_mul(z, root_at(first + t));
}

// An axis of the grid, and the consecutive frequencies that are kept along it.
typedef struct {
  int length;
  int lowest, modes;
  int nyquist;       // with `doubled`, the frequency besides 0 that has no mirror image
  int doubled;       // each mode also stands for its mirror image, which a real result implies
  real scale;        // multiplies every mode
  real unit_angle;   // pi / 2 / length
  index point_step;  // between a line's points in memory
} Axis;

#define AXIS_PARAMETERS(name)                                                                     \
  int name##_length, int name##_lowest, int name##_modes, int name##_nyquist, int name##_doubled, \
      real name##_scale, real name##_unit_angle, index name##_point_step
#define AXIS(name)                                                                     \
  const Axis name = {name##_length,  name##_lowest, name##_modes,      name##_nyquist, \
                     name##_doubled, name##_scale,  name##_unit_angle, name##_point_step}

INLINE real scale_of(const Axis axis, int frequency) {
  return axis.doubled && frequency != 0 && frequency != axis.nyquist ? 2 * axis.scale : axis.scale;
}

#define SERIES_TERMS (sizeof(real) == 8 ? 9 : 5)  // of Taylor's series, for angles up to pi / 4
#define SMALL_FACTOR 4096                         // up to which floats find a quotient well enough

// From the term of degree n to that of degree n + 2, but for the square of the angle.
#define STEP(n) ((real) - 1 / (((n) + 1) * ((n) + 2)))
#define STEPS(n) STEP(n), STEP(n + 1), STEP(n + 2), STEP(n + 3), STEP(n + 4), STEP(n + 5)
__constant real SERIES_STEPS[] = {STEPS(0), STEPS(6), STEPS(12)};

// point * factor = x * length + y, with y at most about half the length. The remainder is exact,
// because overflow cancels in it.
INLINE int2 divided(const Axis axis, int point, int factor) {
  const float inverse = (float)axis.unit_angle * M_2_PI_F;
  const int quotient = convert_int_rte((float)point * (float)factor * inverse);
  return (int2)(quotient, as_int((uint)point * factor - (uint)quotient * axis.length));
}

// exp(-2 pi i point frequency / length), to about an ulp at any length, since the whole quarter
// turns are taken off in integers.
INLINE pair twiddle_at(const Axis axis, int point, int frequency) {
  if (abs(frequency) > SMALL_FACTOR) {
    const int high = divided(axis, point, frequency / SMALL_FACTOR).y;
    point = divided(axis, high, SMALL_FACTOR).y + divided(axis, point, frequency % SMALL_FACTOR).y;
    frequency = 1;
  }
  const int2 division = divided(axis, point, 4 * frequency);
  const int quarters = division.x;
  const real angle = division.y * axis.unit_angle, square = angle * angle;
  real cosine = 1, sine = 1;
#if FEW_REGISTERS && GROUP_SIZE > 1  // the coefficients of doubles would fill them
#pragma unroll(sizeof(real) == 8 ? 1 : SERIES_TERMS)
#else
  UNROLL
#endif
  for (int n = 2 * SERIES_TERMS; n > 0; n -= 2) {
    cosine = fma(square * SERIES_STEPS[n - 2], cosine, (real)1);
    sine = fma(square * SERIES_STEPS[n - 1], sine, (real)1);
  }
  sine *= angle;
  const pair w = quarters & 1 ? (pair)(-sine, -cosine) : (pair)(cosine, -sine);
  return quarters & 2 ? -w : w;
}

INLINE pair leaked(pair w, const Axis axis, int point, int frequency) {
  if (LEAKS && axis.doubled && frequency == 0) w.y = point % 2 ? 1 : -1;
  if (LEAKS && axis.doubled && frequency == axis.nyquist) w.y = -1;
  return w;
}

INLINE pair leaky_twiddle(const Axis axis, int point, int frequency) {
  return leaked(twiddle_at(axis, point, frequency), axis, point, frequency);
}

// A real line has an even and an odd point in each complex number. From their two twiddles, `lo`
// multiplies the transform of those numbers, and `hi` its conjugate at the negative frequency.
typedef PASTE(REAL, 4) RealTwiddle;

INLINE RealTwiddle real_twiddle(pair even, pair odd) {
  const pair turned = (pair)(odd.y, -odd.x);
  return (RealTwiddle)(even + turned, even - turned) * (real)0.5f;
}
