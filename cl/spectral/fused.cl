// FFT, CGEMM and inverse FFT along the last axis in one launch, after TurboFNO (arXiv 2504.11681):
// the FFT feeds the CGEMM's main loop over input channels, and the inverse is its epilogue.
//
// A work-group has ITEMS items of the batch at one mode of the other axes, every mode of this axis,
// and GROUP_OUTPUTS output channels. A work-item keeps the accumulators of ITEM_MODES modes and
// ITEM_OUTPUTS outputs, for all those items, in registers.
//
// Further constants: FUSES_FFT (else x is a spectrum already), FUSES_IFFT (else y is the CGEMM's
// result), SAVES_SPECTRUM (x's spectrum is stored for the backward pass), ONE_MATRIX (all modes
// share one weight matrix, which TENSOR_CORES needs), CONJUGATE (the weight is conjugated). A
// spectrum in global memory is [modes of the other axes, modes, batch, channels].

#define MODES_SIZE (LINES * MODE_PITCH)
#define EACH_ACCUMULATOR(b, f, t) \
  EACH(b, ITEMS)                  \
    EACH(f, ITEM_MODES)           \
      EACH(t, ITEM_OUTPUTS)

// A team computes one block of the result. It is a warp on tensor cores, and otherwise one
// work-item.
#if TENSOR_CORES
#define TEAM_SIZE WARP_SIZE
#define BLOCK_STEP (8 * ITEM_MODES)  // between the first modes of two blocks
#define MODE_SETS (MODES / BLOCK_STEP)
#define BLOCK_OUTPUTS (4 * ITEM_OUTPUTS)
INLINE int mode_in_block(int f) { return fragment_row(f); }
INLINE int output_in_block(int t) { return fragment_column(t); }
#else
#define TEAM_SIZE 1
#define BLOCK_STEP 1
#define MODE_SETS (MODES / ITEM_MODES)
#define BLOCK_OUTPUTS ITEM_OUTPUTS
INLINE int mode_in_block(int f) { return f * MODE_SETS; }
INLINE int output_in_block(int t) { return t; }
#endif

typedef struct {
  pair of[ITEMS][ITEM_MODES][ITEM_OUTPUTS];
} Accumulators;

// The part of the problem that a work-group computes.
typedef struct {
  index other, item, batch;  // the mode of the other axes, the first item, and how many there are
  int items;                 // that exist in this group
  int output;                // the first
} GroupWork;

// An array of lines, [modes of the other axes, batch, channels], from this channel on.
INLINE Lines lines_of(const GroupWork work, int channel, int channels, index other_stride,
                      index item_stride, index channel_stride) {
  const Lines lines = {
      work.other * other_stride + work.item * item_stride + channel * channel_stride, work.items,
      channels - channel, item_stride, channel_stride};
  return lines;
}

INLINE index spectrum_offset(const GroupWork work, const Axis axis, int mode, int item, int channel,
                             int channels) {
  const index row = (work.other * axis.modes + mode) * work.batch + work.item + item;
  return 2 * (row * channels + channel);
}

// Leaves the modes of CHANNELS input channels in `modes`, which is the tile's own memory.
INLINE void gather_modes(const __global x_bits* x, __global spectrum_bits* saved, const Lines lines,
                         const GroupWork work, const Axis axis, int channel, int inputs,
                         __local pair* modes, const __local Twiddle* twiddles) {
#if FUSES_FFT
  Sums sums[ITERATIONS(SUM_TASKS)];
  truncated_fft(x, lines, axis, axis.lowest, modes, twiddles, sums);
  EACH_TASK(it, SUM_TASKS) {
    const SumTask sum_task = sum_task_of(task_at(it));
    EACH_SUM(t, r) {
      const int mode = sum_task.mode + r * RADIX, line = sum_task.line + t * LINE_SETS;
      const pair value = sums[it].of[t][r] * scale_of(axis, axis.lowest + mode);
      modes[line * MODE_PITCH + mode] = value;
      if (SAVES_SPECTRUM && work.output == 0 && mode < axis.modes && line_exists(lines, line)) {
        const int item = line / CHANNELS, own = channel + line % CHANNELS;
        spectrum_store_pair(saved + spectrum_offset(work, axis, mode, item, own, inputs), value);
      }
    }
  }
#else
  EACH_TASK(it, MODES * LINES) {
    const int mode = task_at(it) / LINES, line = task_at(it) % LINES;
    const int item = line / CHANNELS, own = channel + line % CHANNELS;
    const bool exists = mode < axis.modes && line_exists(lines, line);
    modes[line * MODE_PITCH + mode] =
        exists ? x_load_pair(x + spectrum_offset(work, axis, mode, item, own, inputs)) : 0;
  }
#endif
  group_barrier();
}

KERNEL spectral_fused(UNALIASED_INPUT(x), UNALIASED_INPUT(weight), INPUT(bias), OUTPUT(y),
                      OUTPUT(saved), AXIS_PARAMETERS(from), AXIS_PARAMETERS(to), index batch,
                      int inputs, int outputs, index x_other, index x_item, index x_channel,
                      index y_other, index y_item, index y_channel, index weight_start, int modes1,
                      int modes2, index weight_mode0, index weight_mode1, index weight_mode2,
                      index weight_mode, index weight_input, index weight_output, index bias_stride,
                      index biased) {
  __local pair modes[FUSES_FFT && TILE_SIZE > MODES_SIZE ? TILE_SIZE : MODES_SIZE]
      __attribute__((aligned(32)));
  __local Twiddle twiddles[TWIDDLE_COUNT];
  __local pair matrix[ONE_MATRIX ? CHANNELS * MATRIX_PITCH : 1] __attribute__((aligned(32)));
  AXIS(from);
  AXIS(to);
  const uint output_tiles = CEIL_DIV(outputs, GROUP_OUTPUTS), item_tiles = CEIL_DIV(batch, ITEMS);
  const index item = (index)(group_id() / output_tiles % item_tiles) * ITEMS;
  const GroupWork work = {group_id() / output_tiles / item_tiles, item, batch,
                          min((index)ITEMS, batch - item),
                          group_id() % output_tiles * GROUP_OUTPUTS};
  const int first_mode = thread_id() / TEAM_SIZE % MODE_SETS * BLOCK_STEP;
  const int own_output = thread_id() / TEAM_SIZE / MODE_SETS * BLOCK_OUTPUTS;
  const bool is_active = own_output < GROUP_OUTPUTS;
  const uint other_modes[] = {modes1, modes2};
  const index other_strides[] = {weight_mode0, weight_mode1, weight_mode2};
  const __global weight_bits* const weight =
      START(weight, const weight_bits) + weight_start +
      offset_of_mode(work.other, other_modes, other_strides, 3);
  fill_twiddles(twiddles, FUSES_FFT ? from : to, from.lowest, 0);

  Accumulators acc;
  EACH_ACCUMULATOR(b, f, t) acc.of[b][f][t] = 0;
  NO_UNROLL
  for (int channel = 0; channel < inputs; channel += CHANNELS) {
    const int live = min(CHANNELS, inputs - channel);
#if ONE_MATRIX
    EACH_TASK(it, CHANNELS * GROUP_OUTPUTS) {
      const int c = task_at(it) / GROUP_OUTPUTS, o = task_at(it) % GROUP_OUTPUTS;
      const index offset =
          (channel + c) * weight_input + min(work.output + o, outputs - 1) * weight_output;
      matrix[c * MATRIX_PITCH + o] = weight_load_lanes(weight + offset, live - c);
    }
#endif
    const Lines lines = lines_of(work, channel, inputs, x_other, x_item, x_channel);
    gather_modes(START(x, const x_bits), START(saved, spectrum_bits), lines, work, from, channel,
                 inputs, modes, twiddles);
#if TENSOR_CORES
    NO_UNROLL
    for (int c = 0; c < (is_active ? live : 0); c += MMA_K) {
      EACH(b, ITEMS) {
        mma_cgemm_step(acc.of[b], modes + (b * CHANNELS + c) * MODE_PITCH + first_mode, MODE_PITCH,
                       false, matrix + c * MATRIX_PITCH + own_output, MATRIX_PITCH, CONJUGATE);
      }
    }
#else
#pragma unroll(FEW_REGISTERS ? 1 : 2)
    for (int c = 0; c < (is_active ? live : 0); c++) {
      EACH(f, ITEM_MODES)
        EACH(t, ITEM_OUTPUTS) {
          const int mode = first_mode + mode_in_block(f);
#if ONE_MATRIX
          const pair w = matrix[c * MATRIX_PITCH + own_output + t];
#else
          const index within = min(mode, from.modes - 1) * weight_mode +
                               min(work.output + own_output + t, outputs - 1) * weight_output;
          const pair w = weight_load_pair(weight + (channel + c) * weight_input + within);
#endif
          EACH(b, ITEMS) {
            acc.of[b][f][t] = complex_fma(modes[(b * CHANNELS + c) * MODE_PITCH + mode],
                                          CONJUGATE ? pair_conj(w) : w, acc.of[b][f][t]);
          }
        }
    }
#endif
    group_barrier();
  }

  __global y_bits* const y = START(y, y_bits);
  const int end = min(outputs, work.output + GROUP_OUTPUTS);
  EACH(f, ITEM_MODES) {
    const int mode = first_mode + mode_in_block(f);
    if (BIAS_REALS && work.other == biased && to.lowest + mode == 0) {
      EACH(t, ITEM_OUTPUTS) {
        const int o = min(work.output + own_output + output_in_block(t), outputs - 1);
        const pair bias = bias_at(START(bias, const bias_bits) + o * bias_stride);
        EACH(b, ITEMS) acc.of[b][f][t] += bias;
      }
    }
    if (mode >= to.modes)
      EACH(b, ITEMS)
        EACH(t, ITEM_OUTPUTS) acc.of[b][f][t] = 0;
  }
  if (FUSES_FFT && FUSES_IFFT && (LEAKS || to.length != from.length)) {
    fill_twiddles(twiddles, to, to.lowest, 0);
  }
  NO_UNROLL
  for (int channel = work.output; channel < end; channel += CHANNELS) {
    const Lines lines = lines_of(work, channel, end, y_other, y_item, y_channel);
    NO_UNROLL
    for (int first = 0; first < (FUSES_IFFT ? row_points(to) : 1); first += CHUNK_POINTS) {
      const int position = work.output + own_output - channel;
      if (is_active && position > -BLOCK_OUTPUTS && position < CHANNELS) {
        EACH_ACCUMULATOR(b, f, t) {
          const int mode = first_mode + mode_in_block(f), own = position + output_in_block(t);
          if (own < 0 || own >= CHANNELS) continue;
          modes[(b * CHANNELS + own) * MODE_PITCH + mode] =
#if FUSES_IFFT
              scaled_mode(acc.of[b][f][t], to, first, to.lowest + mode);
#else
              acc.of[b][f][t];
#endif
        }
      }
      group_barrier();
#if FUSES_IFFT
      padded_ifft(y, lines, to, first, modes, twiddles, modes, 0, true);
#else
      EACH_TASK(it, MODES * LINES) {
        const int mode = task_at(it) / LINES, line = task_at(it) % LINES;
        const int item = line / CHANNELS, own = channel + line % CHANNELS;
        if (mode >= to.modes || !line_exists(lines, line)) continue;
        y_store_pair(y + spectrum_offset(work, to, mode, item, own, outputs),
                     modes[line * MODE_PITCH + mode]);
      }
#endif
      group_barrier();
    }
  }
}
