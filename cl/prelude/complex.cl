// Complex numbers. A `pair` is one of them, and a `Complex` is VECTOR of them, their real parts in
// one pack and their imaginary parts in another. Both call the parts x and y.

typedef PASTE(REAL, 2) pair;

#if VECTOR == 1
typedef pair Complex;
INLINE Complex complex_of(pack x, pack y) { return (pair)(x, y); }
#else
typedef struct {
  pack x, y;
} Complex;

INLINE Complex complex_of(pack x, pack y) {
  const Complex z = {x, y};
  return z;
}

// From the order of a complex array in memory, in which real and imaginary parts alternate.
INLINE Complex deinterleaved(pack low, pack high) {
  return complex_of((pack)(low.even, high.even), (pack)(low.odd, high.odd));
}

// And back to it: x is then the pack at the lower address.
INLINE Complex interleaved(Complex z) {
  pack low = 0, high = 0;
  low.even = z.x.lo, low.odd = z.y.lo;
  high.even = z.x.hi, high.odd = z.y.hi;
  return complex_of(low, high);
}
#endif

INLINE Complex complex_zero(void) { return complex_of((pack)0, (pack)0); }
INLINE Complex complex_add(Complex a, Complex b) { return complex_of(a.x + b.x, a.y + b.y); }
INLINE Complex complex_sub(Complex a, Complex b) { return complex_of(a.x - b.x, a.y - b.y); }
INLINE Complex complex_scaled(Complex z, real s) { return complex_of(z.x * s, z.y * s); }
INLINE Complex complex_conj(Complex z) { return complex_of(z.x, -z.y); }
INLINE pair pair_conj(pair w) { return (pair)(w.x, -w.y); }

INLINE pair pair_mul(pair z, pair w) {
  return (pair)(fma(z.x, w.x, -(z.y * w.y)), fma(z.x, w.y, z.y * w.x));
}

INLINE Complex complex_mul(Complex z, pair w) {
  return complex_of(fma(z.x, (pack)w.x, -(z.y * w.y)), fma(z.x, (pack)w.y, z.y * w.x));
}

// z * w + sum
INLINE Complex complex_fma(Complex z, pair w, Complex sum) {
  return complex_of(fma(-z.y, (pack)w.y, fma(z.x, (pack)w.x, sum.x)),
                    fma(z.y, (pack)w.x, fma(z.x, (pack)w.y, sum.y)));
}

// A set of the four real products in a complex one. Part 0 of a number is real, and 1 imaginary.
#define PRODUCT_OF(first, second) (1 << (2 * (first) + (second)))
#define ALL_PRODUCTS 15

INLINE bool uses_first(const int products, const int part) {
  return products & (PRODUCT_OF(part, 0) | PRODUCT_OF(part, 1));
}

INLINE bool uses_second(const int products, const int part) {
  return products & (PRODUCT_OF(0, part) | PRODUCT_OF(1, part));
}

INLINE bool has_part(const int products, const int part) {
  return products & (PRODUCT_OF(0, part) | PRODUCT_OF(1, 1 - part));
}

// Adds those products of z * w to the sum.
INLINE Complex complex_fma_of(const int products, Complex z, pair w, Complex sum) {
  if (products & PRODUCT_OF(0, 0)) sum.x = fma(z.x, (pack)w.x, sum.x);
  if (products & PRODUCT_OF(1, 1)) sum.x = fma(-z.y, (pack)w.y, sum.x);
  if (products & PRODUCT_OF(0, 1)) sum.y = fma(z.x, (pack)w.y, sum.y);
  if (products & PRODUCT_OF(1, 0)) sum.y = fma(z.y, (pack)w.x, sum.y);
  return sum;
}

// Adds a term to a long sum, and carries what the addition rounds away to the next (Kahan).
INLINE void complex_kahan_add(Complex* sum, Complex* compensation, Complex term) {
  const Complex corrected = complex_sub(term, *compensation), total = complex_add(*sum, corrected);
  *compensation = complex_sub(complex_sub(total, *sum), corrected);
  *sum = total;
}
