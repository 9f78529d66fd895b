// The logistic function of floats, in two of the special function unit's instructions. Each is
// within two units in the last place.

INLINE pack sigmoid(pack x) {
  PackParts values = {x * -M_LOG2E_F};
  UNROLL
  for (int k = 0; k < VECTOR; k++) {
    float power;
    __asm__("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(values.part[k]));
    __asm__("rcp.approx.ftz.f32 %0, %1;" : "=f"(values.part[k]) : "f"(1 + power));
  }
  return values.whole;
}
