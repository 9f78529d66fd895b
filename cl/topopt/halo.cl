// Gathers rows of 32-bit words for another rank, or puts that rank's rows in place.

KERNEL copy_rows(INPUT(source), OUTPUT(target), int rows, index words, index source_pitch,
                 index target_pitch) {
  const index runs = (words - 1) / ITEM_NODES + 1;
  EACH(item, rows * runs) {
    const index row = item / runs, first = item % runs * ITEM_NODES;
    for (index k = first; k < min(first + ITEM_NODES, words); k++) {
      START(target, uint)[row * target_pitch + k] = IN(source, uint)[row * source_pitch + k];
    }
  }
}
