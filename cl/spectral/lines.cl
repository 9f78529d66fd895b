// The lines of one FFT pass. A line is one 1-D transform of the batch, at one position along the
// other axes, and the lines are numbered by a flat index. The pass's spectrum is [modes, lines].
//
// Constant: RANK, the number of the other axes, from 1 to 5.

typedef struct {
  index start;  // of the first line of all
  index count;
  index first;      // of the tile
  index size[4];    // of the axes but the outermost, innermost first
  index stride[5];  // innermost first
} Lines;

#define LINES_PARAMETERS                                                                   \
  index lines_start, index line_count, index size0, index size1, index size2, index size3, \
      index stride0, index stride1, index stride2, index stride3, index stride4
#define LINES_FROM(first)                                           \
  {                                                                 \
    lines_start, line_count, first, {size0, size1, size2, size3}, { \
      stride0, stride1, stride2, stride3, stride4                   \
    }                                                               \
  }

#define TILE_LINES (LINES * VECTOR)

INLINE bool line_exists(const Lines lines, int line) { return lines.first + line < lines.count; }

// The offset of a line of the tile, or of the last line if that one does not exist.
INLINE index line_start(const Lines lines, int line) {
  PASTE(u, INDEX) rest = min(lines.first + line, lines.count - 1);
  index offset = lines.start;
  EACH(axis, RANK - 1) {
    offset += (index)(rest % lines.size[axis]) * lines.stride[axis];
    rest /= lines.size[axis];
  }
  return offset + (index)rest * lines.stride[RANK - 1];
}
