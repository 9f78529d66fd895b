// Loads and stores at a position of the row iterator `iter`.

// A statistic is a number per row, so a pack of them when a team owns several rows.
#if ACROSS
typedef pack stat;
#define STAT_SIZE VECTOR
#define horizontal_sum(value) (value)
#define first_of(value) (value)
#else
typedef real stat;
#define STAT_SIZE 1
#define horizontal_sum(value) pack_sum(value)
#define first_of(value) pack_first(value)
#endif

// Writing past a CPU's caches loses in two cases that only the addresses tell: in place, where the
// line has just been read, and where packs lie far apart and straddle two lines.
#if IS_CPU && STREAMING
#if BACKWARD
#define IS_IN_PLACE(array) false
#else
#define IS_IN_PLACE(array) IS_AT(array, x) || (HAS_RESIDUAL && IS_AT(array, residual))
#define IS_AT(a, b) ((size_t)iter->arrays.a == (size_t)iter->arrays.b)
#endif
#define IS_OFF_LINE(array, pos) (ACROSS && (size_t)(iter->arrays.array + (pos).at.array) % 64)
#define WRITTEN(array, pos)                        \
  ((Extent){(pos).extent.live, (pos).extent.block, \
            IS_IN_PLACE(array) || IS_OFF_LINE(array, pos) ? CACHED_WRITE : PLAIN_READ})
#else
#define IS_OFF_LINE(array, pos) false
#define WRITTEN(array, pos) (pos).extent
#endif

#define LOAD(array, pos) \
  array##_load(iter->arrays.array + (pos).at.array, iter->step.array, (pos).extent)
#define STORE(array, pos, value) \
  array##_store(iter->arrays.array + (pos).at.array, iter->step.array, WRITTEN(array, pos), value)
#define LOAD_ONE(array, pos) array##_load_one(iter->arrays.array + (pos).at.array)
#define STORE_ONE(array, pos, value) array##_store_one(iter->arrays.array + (pos).at.array, value)

// For code that serves packs and edges alike. An edge is a pack that repeats one element.
#define READ(array, pos) ((pos).is_edge ? (pack)LOAD_ONE(array, pos) : LOAD(array, pos))
#define PUT(array, pos, value) \
  ((pos).is_edge ? STORE_ONE(array, pos, pack_first(value)) : STORE(array, pos, value))
