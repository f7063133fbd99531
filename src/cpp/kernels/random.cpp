#include "kernels/random.hpp"

#include "core/thread_pool.hpp"
#include "kernels/vec_math.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

using Words = WordPair<Bits>;

// Calls body(i, used, words) for each vector of `count` elements, whose counters are first, first + step, ...
template <class Body>
NBLA_INLINE void for_each_word(Threefry generator, int64_t first, int64_t step, int64_t count, Body body) {
  Words counters;
  if ((first + lanes * step) >> 32 == 0) {
    counters = {uint32_t(first) + Bits(lane_numbers()) * uint32_t(step), Bits{}};
  } else {
    uint32_t low[lanes], high[lanes];
    for (int lane = 0; lane < lanes; ++lane) {
      low[lane] = first + lane * step;
      high[lane] = (first + lane * step) >> 32;
    }
    __builtin_memcpy(&counters.low, low, sizeof low);
    __builtin_memcpy(&counters.high, high, sizeof high);
  }
  const uint32_t step_low = lanes * step, step_high = lanes * step >> 32;
  for_each_vector(count, [&](int64_t i, int64_t used) NBLA_INLINE_LAMBDA {
    body(i, used, generator(counters.low, counters.high));
    counters.low += step_low;
    counters.high += step_high - Bits(counters.low < step_low);  // true is -1: the carry
  });
}

template <class Body>
NBLA_INLINE void draw_on_all_threads(Threefry generator, int64_t count, Body body) {
  parallel_for(count, 8, [&](int64_t begin, int64_t end) {
    for_each_word(generator, begin, 1, end - begin,
                  [&](int64_t i, int64_t used, Words words)
                      NBLA_INLINE_LAMBDA { body(begin + i, used, words); });
  });
}

// A multiple of 2^-24 in [0, 1).
NBLA_INLINE Vec fraction(Bits word) { return to_floats(Ints(word >> 8)) * 0x1p-24f; }

}  // namespace

void draw_uniform(Threefry generator, float low, float high, float* y, int64_t count) {
  const float largest = __builtin_nextafterf(high, low);
  const float half_width = high / 2 - low / 2;  // the whole width may overflow
  draw_on_all_threads(generator, count, [=](int64_t i, int64_t used, Words words) NBLA_INLINE_LAMBDA {
    const Vec half_way = fraction(words.low) * half_width;
    at_most(low + half_way + half_way, largest).store(y + i, used);
  });
}

void draw_integers(Threefry generator, int64_t low, int64_t high, int32_t* y, int64_t count) {
  draw_on_all_threads(generator, count, [=](int64_t i, int64_t used, Words words) NBLA_INLINE_LAMBDA {
    for (int lane = 0; lane < used; ++lane) {
      y[i + lane] = low + number_below(high - low, words.low[lane], words.high[lane]);
    }
  });
}

// Box and Muller's transform. With 31 bits for the radius, the tails reach 6.6 deviations.
void draw_normal(Threefry generator, float mean, float deviation, float* y, int64_t count) {
  draw_on_all_threads(generator, count, [=](int64_t i, int64_t used, Words words) NBLA_INLINE_LAMBDA {
    const Vec radius = sqrt(-2 * log((to_floats(Ints(words.low >> 1)) + 0.5f) * 0x1p-31f));
    const Vec half_turns = fraction(words.high) + 0x1p-25f;
    fma(radius * cos(half_turns * 3.14159265f), deviation, mean).store(y + i, used);
  });
}

void drop_out(Threefry generator, int64_t first, int64_t step, double p, const float* x, float* y,
              int64_t count) {
  const uint32_t threshold = p * 0x1p32;
  const Ints scale = to_bits(1 / (1 - p));
  for_each_word(generator, first, step, count, [&](int64_t i, int64_t used, Words words) NBLA_INLINE_LAMBDA {
    (Vec::load(x + i, used) * from_bits(words.low >= threshold ? scale : Ints{})).store(y + i, used);
  });
}

}  // namespace nbla::kernels::NBLA_ISA
