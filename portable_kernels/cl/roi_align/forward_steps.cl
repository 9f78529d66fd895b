// What a work-item of the forward kernel does between barriers. Both OpenCL C and C++.
//
// Neighbouring work-items read neighbouring addresses: the lanes of a bin where x has its channels
// last, and otherwise neighbouring bins. The result has its bins last, so it goes through a tile
// in local memory, which holds the slice's channels one after another.
// Constants: GROUP_SIZE (work-items), PACKED (a slice of y is consecutive whole packs).

// Packs in the tile for each pack of channels. An odd number spreads the lanes over the banks.
#define TILE_PITCH (PATCH_BINS | 1)
#define TILE_PACKS (LANES * PACKS * TILE_PITCH)

INLINE void cache_box(int item, const Scene scene, const __global real* boxes, const Job job,
                      __local Box* cached, __local Tap* tables, __local int* counts) {
  const int workers = CACHE == CACHE_WEIGHTS ? TABLES : CACHE == CACHE_BOX;
  if (item >= workers) return;
  const Box box = read_box(scene, boxes, job.box);
  if (item == 0) *cached = box;
  if (CACHE != CACHE_WEIGHTS || !box.is_own) return;
  NO_UNROLL
  for (int t = item; t < TABLES; t += GROUP_SIZE) fill_table(scene, box, job.patch, t, tables, counts);
}

INLINE void pool_slice(int item, const __global bits* map, const Strides x, const Scene scene,
                       const Box box, const Patch patch, const __local Tap* tables,
                       const __local int* counts, __local real* tile) {
  NO_UNROLL
  for (uint task = item; task < PATCH_BINS * LANES; task += GROUP_SIZE) {
    const int lane = CHANNEL_STEP == 1 ? task % LANES : task / PATCH_BINS;
    const uint bin = CHANNEL_STEP == 1 ? task / LANES : task % PATCH_BINS;
    const int i = bin / PATCH_WIDTH, j = bin % PATCH_WIDTH;
    if (!ONE_PATCH && (i >= patch.height || j >= patch.width)) continue;
    pack value[ROOM_FOR(PACKS)];
    pool_bin(value, map + lane * VECTOR * channel_step(x), x, scene, box, patch, i, j, tables,
             counts);
    EACH_PACK(p) {
      __local real* first = tile + (p * LANES + lane) * (TILE_PITCH * VECTOR) + bin;
      UNROLL
      for (int k = 0; k < VECTOR; k++) first[k * PATCH_BINS] = element(value[p], k);
    }
  }
}

// Writes the tile's channels from `skipped` on.
INLINE void write_slice(int item, __global bits* result, const Strides y, const Patch patch,
                        int skipped, const __local pack* tile) {
  if (PACKED) {
    NO_UNROLL
    for (uint n = skipped / VECTOR * PATCH_BINS + item; n < LANES * PACKS * PATCH_BINS; n += GROUP_SIZE) {
      write_pack(result + n * VECTOR, tile[n + n / PATCH_BINS * (TILE_PITCH - PATCH_BINS)]);
    }
    return;
  }
  NO_UNROLL
  for (uint n = item; n < SLICE * PATCH_BINS; n += GROUP_SIZE) {
    const uint c = y.channel == 1 ? n % SLICE : n / PATCH_BINS;
    const uint bin = y.channel == 1 ? n / SLICE : n % PATCH_BINS;
    const int i = bin / PATCH_WIDTH, j = bin % PATCH_WIDTH;
    if ((int)c < skipped || i >= patch.height || j >= patch.width) continue;
    const __local real* first = (const __local real*)(tile + c / VECTOR * TILE_PITCH);
    write_one(result + ((int)c * y.channel + i * y.row + j * y.column),
              first[c % VECTOR * PATCH_BINS + bin]);
  }
}
