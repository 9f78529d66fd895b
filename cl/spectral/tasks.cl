// How a work-group divides tasks among its work-items. A CPU's work-group is one work-item, which
// does them all, keeps the group's arrays in private memory, and needs no barrier.
//
// Offsets and strides count real numbers throughout this folder, so two for a complex element.
//
// Constant: FEW_REGISTERS.

#if GROUP_SIZE == 1
#define GROUP_MEMORY __private
#define UNROLL_TASKS NO_UNROLL
INLINE uint thread_id(void) { return 0; }
INLINE void group_barrier(void) {}
#else
#define GROUP_MEMORY __local
#define UNROLL_TASKS UNROLL
INLINE uint thread_id(void) { return local_id() % GROUP_SIZE; }  // a bound spares many divisions
INLINE void group_barrier(void) { barrier(CLK_LOCAL_MEM_FENCE); }
#endif

// For loops of loads and sums. Unrolled, they overlap both, which takes registers.
#if FEW_REGISTERS
#define UNROLL_SOME NO_UNROLL
#else
#define UNROLL_SOME _Pragma("unroll 4")
#endif

// A block-stride loop over a constant `count` of tasks: the work-item's are task_at(it), for each
// `it` that EACH_TASK visits. On a GPU the loop is unrolled, so `it` may index registers.
#define ITERATIONS(count) CEIL_DIV(count, GROUP_SIZE)
#define EACH_TASK(it, count)                     \
  UNROLL_TASKS                                   \
  for (int it = 0; it < ITERATIONS(count); it++) \
    if ((count) % GROUP_SIZE == 0 || task_at(it) < (count))

INLINE uint task_at(int it) { return it * GROUP_SIZE + thread_id(); }
