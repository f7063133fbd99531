"""The C functions that layers call. A file gets those that it names, and those that they name."""

from __future__ import annotations

import re

# Each is named by its key, and uses only those above it.
_SUPPORT = {
    "maximum": """\
/* Unlike fmaxf, it keeps a NaN. */
static float maximum(float a, float b) { return a < b || isnan(b) ? b : a; }
""",
    "minimum": """\
/* Unlike fminf, it keeps a NaN. */
static float minimum(float a, float b) { return a > b || isnan(b) ? b : a; }
""",
    "to_integer": """\
/* What does not fit becomes the least integer, which is no valid index. */
static int64_t to_integer(double x) { return x >= -0x1p63 && x < 0x1p63 ? (int64_t)x : INT64_MIN; }
""",
    "sorts_before": """\
/* NaN comes after infinity, and equal numbers keep their order. */
static int sorts_before(float a, float b, int direction, int a_is_earlier) {
  const int rises = a < b || (!isnan(a) && isnan(b)), falls = b < a || (isnan(a) && !isnan(b));
  return rises || falls ? (rises - falls) * direction > 0 : a_is_earlier;
}
""",
    "portable_exp": """\
/* e^x = 2^n e^r, to six digits. Unlike expf, it has the same bits with every C library. */
static float portable_exp(float x) {
  if (!(x > -87.0f)) return isnan(x) ? x : 0.0f;
  if (x > 88.0f) return INFINITY;
  const int n = (int)(x * 1.44269504f + (x < 0 ? -0.5f : 0.5f));
  const float r = x - (float)n * 0.693359375f + (float)n * 2.12194440e-4f; /* log 2, in two parts */
  const uint32_t bits = (uint32_t)(n + 127) << 23;
  float power;
  memcpy(&power, &bits, sizeof power);
  return power * (1 + r * (1 + r * (0.5f + r * (0.16666667f + r * (0.041666668f + r * 0.008333334f)))));
}
""",
    "portable_log": """\
/* log(2^n m) = n log 2 + 2 atanh((m - 1) / (m + 1)), to six digits, and the same with every C library. */
static float portable_log(float x) {
  if (!(x > 0 && x < INFINITY)) return x == 0 ? -INFINITY : x < 0 ? NAN : x;
  int n;
  float m = frexpf(x, &n);
  if (m < 0.70710678f) m *= 2, --n;
  const float s = (m - 1) / (m + 1), z = s * s;
  return (float)n * 0.69314718f + s * (2 + z * (0.66666667f + z * (0.4f + z * 0.28571429f)));
}
""",
    "portable_tanh": """\
static float portable_tanh(float x) { return 1 - 2 / (portable_exp(2 * x) + 1); }
""",
    "larger": """\
static int32_t larger(int32_t a, int32_t b) { return a < b ? b : a; }
""",
    "clamp": """\
static int32_t clamp(int32_t x, int32_t low, int32_t high) { return x < low ? low : x > high ? high : x; }
""",
    "quantize": """\
static int8_t quantize(float x, float inverse_scale, int zero) {
  const float above_least = x * inverse_scale + ((float)zero + 128.5f);
  return (int8_t)(above_least >= 255 ? 127 : above_least >= 0 ? (int)above_least - 128 : -128);
}
""",
    "requantize": """\
/* The multiplier is mantissa << 8 | shift, and stands for mantissa / 2^shift. */
static int8_t requantize(int32_t x, int32_t multiplier, int zero, int low, int high) {
  const int64_t halves = (int64_t)x * (multiplier >> 8) >> ((multiplier & 0xff) - 1);
  const int64_t y = ((halves + 1) >> 1) + zero;
  return (int8_t)(y < low ? low : y > high ? high : y);
}
""",
    "HAS_DSP": """\
/* Cortex-M4, M7 and M33 widen two bytes, or multiply two pairs of halves, in one instruction. */
#if defined(__ARM_FEATURE_SIMD32) && defined(__GNUC__) && !defined(__ARM_BIG_ENDIAN)
#define HAS_DSP 1
/* Of four bytes, the even ones and the odd ones as pairs of halves, to which `offsets` is added. */
#define WIDEN(bytes, offsets, even, odd)                                              \\
  do {                                                                                \\
    uint32_t word;                                                                    \\
    memcpy(&word, bytes, sizeof word);                                                \\
    __asm__("sxtab16 %0, %1, %2" : "=r"(even) : "r"(offsets), "r"(word));             \\
    __asm__("sxtab16 %0, %1, %2, ror #8" : "=r"(odd) : "r"(offsets), "r"(word));      \\
  } while (0)
#define MULTIPLY_ADD(name, sum, a, b) __asm__(name " %0, %1, %2, %0" : "+r"(sum) : "r"(a), "r"(b))
#else
#define HAS_DSP 0
#endif
""",
    "convolution": """\
/* Tap t of output o reads the input o * stride - pad + t * dilation. */
struct window {
  int inputs, outputs, taps, stride, dilation, pad;
};

/* Images are channels-last. Row r of the input lies at r % kept_rows. */
struct convolution {
  struct window rows, columns;
  int channels, maps, groups, kept_rows;
  int8_t x_zero, y_zero, low, high;
};

/* The taps from `first` to before `end` are not in the padding. Tap 0 reads the input `start`. */
struct taps {
  int start, first, end;
};

static struct taps taps_of(const struct window *w, int output) {
  struct taps t = {output * w->stride - w->pad, 0, w->taps};
  while (t.first < t.end && t.start + t.first * w->dilation < 0) ++t.first;
  while (t.first < t.end && t.start + (t.end - 1) * w->dilation >= w->inputs) --t.end;
  return t;
}
""",
    "convolution_row": """\
/* Adds the dot products of x - zero with two filters. */
static void dot_two(const int8_t *x, int zero, const int8_t *a, const int8_t *b, int count, int32_t *sums) {
  int32_t of_a = sums[0], of_b = sums[1];
#if HAS_DSP
  const uint32_t offsets = (uint16_t)-zero * 0x10001u;
  for (; count >= 4; count -= 4, x += 4, a += 4, b += 4) {
    uint32_t x_even, x_odd, even, odd;
    WIDEN(x, offsets, x_even, x_odd);
    WIDEN(a, 0, even, odd);
    MULTIPLY_ADD("smlad", of_a, x_even, even);
    MULTIPLY_ADD("smlad", of_a, x_odd, odd);
    WIDEN(b, 0, even, odd);
    MULTIPLY_ADD("smlad", of_b, x_even, even);
    MULTIPLY_ADD("smlad", of_b, x_odd, odd);
  }
#endif
  for (int i = 0; i < count; ++i) {
    of_a += (x[i] - zero) * a[i];
    of_b += (x[i] - zero) * b[i];
  }
  sums[0] = of_a;
  sums[1] = of_b;
}

/* One row of the result. The weights are (maps, rows, columns, channels of a group). */
static void convolution_row(const struct convolution *c, const int8_t *x, const int8_t *weights,
                            const int32_t *biases, const int32_t *multipliers, int8_t *y, int row) {
  const int depth = c->channels / c->groups, group_maps = c->maps / c->groups;
  const int filter_size = c->rows.taps * c->columns.taps * depth, row_size = c->columns.inputs * c->channels;
  const struct taps down = taps_of(&c->rows, row);
  for (int column = 0; column < c->columns.outputs; ++column, y += c->maps) {
    const struct taps across = taps_of(&c->columns, column);
    /* Taps whose inputs lie side by side make one dot product. */
    const int joined = c->groups == 1 && c->columns.dilation == 1 ? across.end - across.first : 1;
    for (int group = 0; group < c->groups; ++group) {
      const int end = (group + 1) * group_maps;
      for (int map = group * group_maps; map < end; map += 2) {
        const int next = map + 1 < end ? map + 1 : map;
        int32_t sums[2] = {biases[map], biases[next]};
        for (int i = down.first; i < down.end; ++i) {
          const int8_t *line = x + (down.start + i * c->rows.dilation) % c->kept_rows * row_size;
          for (int j = across.first; j < across.end; j += joined) {
            const int8_t *tap = weights + (i * c->columns.taps + j) * depth;
            dot_two(line + (across.start + j * c->columns.dilation) * c->channels + group * depth,
                    c->x_zero, tap + map * filter_size, tap + next * filter_size, joined * depth, sums);
          }
        }
        y[map] = requantize(sums[0], multipliers[map], c->y_zero, c->low, c->high);
        y[next] = requantize(sums[1], multipliers[next], c->y_zero, c->low, c->high);
      }
    }
  }
}
""",
    "depthwise_row": """\
/* One row of the result, four channels at a time. The weights are (rows, columns, channels). */
static void depthwise_row(const struct convolution *c, const int8_t *x, const int8_t *weights,
                          const int32_t *biases, const int32_t *multipliers, int8_t *y, int row) {
  const int channels = c->channels, row_size = c->columns.inputs * channels, zero = c->x_zero;
  const struct taps down = taps_of(&c->rows, row);
  for (int column = 0; column < c->columns.outputs; ++column, y += channels) {
    const struct taps across = taps_of(&c->columns, column);
    for (int k = 0; k < channels; k += 4) {
      int32_t sum0 = biases[k], sum1 = biases[k + 1], sum2 = biases[k + 2], sum3 = biases[k + 3];
      for (int i = down.first; i < down.end; ++i) {
        const int8_t *line = x + (down.start + i * c->rows.dilation) % c->kept_rows * row_size + k;
        for (int j = across.first; j < across.end; ++j) {
          const int8_t *pixel = line + (across.start + j * c->columns.dilation) * channels;
          const int8_t *tap = weights + (i * c->columns.taps + j) * channels + k;
#if HAS_DSP
          uint32_t x_even, x_odd, even, odd;
          WIDEN(pixel, (uint16_t)-zero * 0x10001u, x_even, x_odd);
          WIDEN(tap, 0, even, odd);
          MULTIPLY_ADD("smlabb", sum0, x_even, even);
          MULTIPLY_ADD("smlabb", sum1, x_odd, odd);
          MULTIPLY_ADD("smlatt", sum2, x_even, even);
          MULTIPLY_ADD("smlatt", sum3, x_odd, odd);
#else
          sum0 += (pixel[0] - zero) * tap[0];
          sum1 += (pixel[1] - zero) * tap[1];
          sum2 += (pixel[2] - zero) * tap[2];
          sum3 += (pixel[3] - zero) * tap[3];
#endif
        }
      }
      const int32_t sums[4] = {sum0, sum1, sum2, sum3};
      for (int i = 0; i < 4; ++i)
        y[k + i] = requantize(sums[i], multipliers[k + i], c->y_zero, c->low, c->high);
    }
  }
}
""",
}


def _names_in(code: str) -> set[str]:
    return set(re.findall(r"\w+", re.sub(r"/\*.*?\*/", "", code, flags=re.DOTALL)))


def support_for(code: str) -> list[str]:
    named, chosen = _names_in(code), []
    for name, definition in reversed(_SUPPORT.items()):
        if name in named:
            chosen.append(definition)
            named |= _names_in(definition)
    return chosen[::-1]
