// The arguments that the kernels of a normalisation share, forward and BACKWARD.
//
// Constants: PHASE (which kernels to build), EACH_ARRAY and ARRAY_PARAMETERS (the arrays' names,
// and the arrays as arguments), RESULT (the output whose alignment decides where packs begin),
// GEOMETRY_PARAMETERS and GEOMETRY (the scalar arguments that make up a Geometry, and its
// initialiser).

#define WHOLE_ROWS 0
#define STATISTICS 1
#define RESULTS 2

#define SCALAR_PARAMETERS real epsilon, real inv_count, GEOMETRY_PARAMETERS

#define FIRST_ELEMENT(array) START(array, array##_bits),
#define UNPACK_PARAMETERS       \
  Geometry geometry = GEOMETRY; \
  Arrays arrays = {EACH_ARRAY(FIRST_ELEMENT)}
