// Trilinear interpolation from a coarse grid to the finer one, and its transpose.
//
// Along each axis a coarse cube has one or two finer ones. `hats` describes each coarse node's
// function, and `parents` each finer node, for x, then y, then z. A work-item takes a segment of up
// to ITEM_NODES nodes along z, which share the weights for x and y.

typedef struct {
  int centre;           // the finer node that it stands on
  float before, after;  // its values on that node's neighbours
} Hat;

typedef struct {
  int below;    // the coarse node at it or before it
  float share;  // of the coarse node after that one
} Parent;

INLINE float hat_at(Hat hat, int node) {
  const int apart = node - hat.centre;
  return apart == 0 ? 1 : apart == -1 ? hat.before : apart == 1 ? hat.after : 0;
}

INLINE void read_hats(const __global Hat* hats, int3 coarse, int3 at, Hat* hat) {
  hat[0] = hats[at.x];
  hat[1] = hats[coarse.x + at.y];
  hat[2] = hats[coarse.x + coarse.y + at.z];
}

// Those in the planes from `first` to `last`.
#define EACH_SEGMENT(item, nodes)                                                      \
  const int3 segments = (int3)(last - first, nodes.y, (nodes.z - 1) / ITEM_NODES + 1); \
  EACH(item, count_of(segments))
#define SEGMENT_AT(item) \
  (coordinates_of(item, segments) * (int3)(1, 1, ITEM_NODES) + (int3)(first, 0, 0))

// The coarse right side, and the smoother's first guess for it.
KERNEL restrict_residual(UNALIASED_INPUT(residual), UNALIASED_INPUT(hats), UNALIASED_INPUT(weights),
                         OUTPUT(b), OUTPUT(guess), SIZE(fine), index fine_pitch, SIZE(coarse),
                         index pitch, int first, int last, float omega) {
  const int3 fine = SIZE_OF(fine), coarse = SIZE_OF(coarse);
  EACH_SEGMENT(item, coarse) {
    const int3 at = SEGMENT_AT(item);
    Hat hat[3];
    read_hats(IN(hats, Hat), coarse, at, hat);
    index row[9];
    float weight[9];
    UP_TO(k, 9) {
      const int2 place = (int2)(hat[0].centre + k / 3 - 1, hat[1].centre + k % 3 - 1);
      weight[k] = hat_at(hat[0], place.x) * hat_at(hat[1], place.y);
      row[k] = index_of((int3)(clamp(place, (int2)0, fine.xy - 1), 0), fine);
    }
    for (int z = at.z; z < min(at.z + ITEM_NODES, coarse.z); z++) {
      const Hat own = IN(hats, Hat)[coarse.x + coarse.y + z];
      const int before = max(own.centre - 1, 0), after = min(own.centre + 1, fine.z - 1);
      float sum[3] = {0, 0, 0};
      EACH_AXIS(c) UP_TO(k, 9) {
        const __global float* const line = IN(residual, float) + c * fine_pitch + row[k];
        const float value =
            fma(own.before, line[before], fma(own.after, line[after], line[own.centre]));
        sum[c] = fma(weight[k], value, sum[c]);
      }
      EACH_AXIS(c) {
        const index i = c * pitch + index_of((int3)(at.xy, z), coarse);
        START(b, float)[i] = sum[c];
        START(guess, float)[i] = omega * IN(weights, float)[i] * sum[c];
      }
    }
  }
}

// Adds the coarse correction to the free unknowns of x.
KERNEL prolong(UNALIASED_INPUT(correction), UNALIASED_INPUT(parents), UNALIASED_INPUT(weights),
               OUTPUT(x), SIZE(fine), index fine_pitch, SIZE(coarse), index pitch, int first,
               int last) {
  const int3 fine = SIZE_OF(fine), coarse = SIZE_OF(coarse);
  EACH_SEGMENT(item, fine) {
    const int3 at = SEGMENT_AT(item);
    const Parent along_x = IN(parents, Parent)[at.x], along_y = IN(parents, Parent)[fine.x + at.y];
    index row[4];
    float weight[4];
    UP_TO(k, 4) {
      weight[k] =
          (k / 2 ? along_x.share : 1 - along_x.share) * (k % 2 ? along_y.share : 1 - along_y.share);
      row[k] = index_of((int3)(along_x.below + k / 2, along_y.below + k % 2, 0), coarse);
    }
    // The values between the four rows, at the coarse nodes on each side.
    float low[3], high[3];
    int below = -2;
    for (int z = at.z; z < min(at.z + ITEM_NODES, fine.z); z++) {
      const Parent own = IN(parents, Parent)[fine.x + fine.y + z];
#define BETWEEN(values, c, node) \
  values[c] = 0;                 \
  UP_TO(k, 4)                    \
  values[c] = fma(weight[k], IN(correction, float)[c * pitch + row[k] + node], values[c])
      if (z == at.z) EACH_AXIS(c) {
          BETWEEN(high, c, own.below);
        }
      if (own.below != below) EACH_AXIS(c) {
          low[c] = high[c];
          BETWEEN(high, c, own.below + 1);
        }
      below = own.below;
      const index n = index_of((int3)(at.xy, z), fine);
      float value[3];
      EACH_AXIS(c) {
        const index i = c * fine_pitch + n;
        const float moved = START(x, float)[i] + fma(own.share, high[c] - low[c], low[c]);
        value[c] = IN(weights, float)[i] != 0 ? moved : 0;
      }
      EACH_AXIS(c) START(x, float)[c * fine_pitch + n] = value[c];
    }
  }
}
