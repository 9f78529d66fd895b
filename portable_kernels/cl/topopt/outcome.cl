// What a level's product K x becomes. `weights` is the smoother's, and zero on fixed unknowns.

#define PRODUCT 0   // K x, with any value on fixed unknowns
#define RESIDUAL 1  // b - K x
#define SMOOTHED 2  // x + omega * weights * (b - K x)

typedef struct {
  const __global float *x, *b, *weights;
  __global float* y;
  int kind;
  float omega;
} Outcome;

#define OUTCOME_ARRAYS UNALIASED_INPUT(x), UNALIASED_INPUT(b), UNALIASED_INPUT(weights), OUTPUT(y)
#define OUTCOME                 \
  {START(x, const float),       \
   START(b, const float),       \
   START(weights, const float), \
   START(y, float),             \
   kind,                        \
   omega}

INLINE pack outcome_at(const Outcome* outcome, index i, pack force) {
  if (outcome->kind == PRODUCT) return force;
  const pack rest = LOAD_PACK(outcome->b + i) - force, weight = LOAD_PACK(outcome->weights + i);
  if (outcome->kind == RESIDUAL) return weight != 0 ? rest : 0;
  return fma(outcome->omega * weight, rest, LOAD_PACK(outcome->x + i));
}
