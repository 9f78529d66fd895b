// What a level of octants needs beside its product: their moduli, and the rows near supports.
//
// The octants know nothing of fixed unknowns. So each node beside one keeps its row of the stencil,
// which gives its result again. `rows` lists those nodes. For each RUN of them, `blocks` has
// each entry at each of the 27 offsets, with the row's sum for no offset.

// For the coarse cubes from the plane `first` on. Each octant has a field of its own.
KERNEL gather_octants(UNALIASED_INPUT(scale), UNALIASED_INPUT(hats), OUTPUT(octants), SIZE(fine),
                      SIZE(coarse), SIZE(cubes), int first) {
  const int3 fine = SIZE_OF(fine), coarse = SIZE_OF(coarse), cubes = SIZE_OF(cubes);
  EACH(e, count_of(cubes)) {
    Hat hat[3];
    read_hats(IN(hats, Hat), coarse, coordinates_of(e, cubes) + (int3)(first, 0, 0), hat);
    const int3 low = (int3)(hat[0].centre, hat[1].centre, hat[2].centre);
    const int3 widths = 1 + (int3)(hat[0].after != 0, hat[1].after != 0, hat[2].after != 0);
    UP_TO(k, 8) {
      START(octants, float)
      [k * count_of(cubes) + e] = is_within(corner_at(k), widths)
                                      ? IN(scale, float)[index_of(low + corner_at(k), fine - 1)]
                                      : 0;
    }
  }
}

#define BLOCK_ENTRY(number, i, j) \
  ((row / RUN * 243 + (i) * 81 + (number) * 3 + (j)) * RUN + row % RUN)

// Those from `first` to `last` in the list.
KERNEL keep_rows(UNALIASED_INPUT(stencil), UNALIASED_INPUT(rows), OUTPUT(blocks), SIZE(nodes),
                 index pitch, index first, index last) {
  EACH(item, 27 * (last - first)) {
    const index row = first + item % (last - first), node = IN(rows, int)[row];
    const int number = item / (last - first);
    float block[3][3];
    read_block(IN(stencil, float), pitch, SIZE_OF(nodes), node, offset_of(number), block);
    EACH_ENTRY(i, j) {
      const float entry =
          number == 13 ? IN(stencil, float)[ENTRY(ROW_SUM, i, j) + node] : block[i][j];
      START(blocks, float)[BLOCK_ENTRY(number, i, j)] = entry;
    }
  }
}

KERNEL multiply_rows(EPILOGUE_ARRAYS, UNALIASED_INPUT(rows), UNALIASED_INPUT(blocks), SIZE(nodes),
                     index pitch, index count, int kind, float omega) {
  const Epilogue epilogue = EPILOGUE(kind);
  EACH(item, ((count - 1) / RUN + 1) * (3 * RUN)) {
    const index row = item / (3 * RUN) * RUN + item % RUN;
    if (row >= count) continue;
    const index node = IN(rows, int)[row];
    const int i = item / RUN % 3;
    float sums[3] = {0, 0, 0};
    UP_TO(number, 27) EACH_AXIS(j) {
      const __global float* const own = epilogue.x + j * pitch + node;
      const float apart =
          number == 13 ? *own : own[index_of(offset_of(number), SIZE_OF(nodes))] - *own;
      sums[j] = fma(IN(blocks, float)[BLOCK_ENTRY(number, i, j)], apart, sums[j]);
    }
    const index unknown = i * pitch + node;
    const pack force = sums[0] + sums[1] + sums[2];
    epilogue.y[unknown] =
        pack_first(apply_epilogue(&epilogue, pending_at(&epilogue, unknown), force));
  }
}
