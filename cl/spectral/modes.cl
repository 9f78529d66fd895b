// A mode's flat index as an offset. Constant: MODE_AXES, how many of the last axes it spans.

// `sizes` lacks the first of these `axes`.
INLINE index offset_of_mode(uint mode, const uint* sizes, const index* strides, const int axes) {
  index offset = 0;
  EACH(back, MODE_AXES - 1) {
    const uint size = sizes[axes - 2 - back];
    offset += (index)(mode % size) * strides[axes - 1 - back];
    mode /= size;
  }
  return offset + (index)mode * strides[axes - MODE_AXES];
}
