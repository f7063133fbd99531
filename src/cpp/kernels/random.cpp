#include "kernels/random.hpp"

#include "core/thread_pool.hpp"
#include "kernels/distributions.hpp"
#include "kernels/vec_math.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

struct VecLanes {
  using Value = Vec;
  using Word = Bits;

  NBLA_INLINE static Vec to_value(Bits word) { return to_floats(Ints(word)); }
};
using Draw = Distributions<VecLanes>;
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

}  // namespace

void draw_uniform(Threefry generator, float low, float high, float* y, int64_t count) {
  const float largest = __builtin_nextafterf(high, low);
  draw_on_all_threads(generator, count, [=](int64_t i, int64_t used, Words words) NBLA_INLINE_LAMBDA {
    Draw::uniform(words, low, high, largest).store(y + i, used);
  });
}

void draw_integers(Threefry generator, int64_t low, int64_t high, int32_t* y, int64_t count) {
  draw_on_all_threads(generator, count, [=](int64_t i, int64_t used, Words words) NBLA_INLINE_LAMBDA {
    for (int lane = 0; lane < used; ++lane) {
      y[i + lane] = low + number_below(high - low, words.low[lane], words.high[lane]);
    }
  });
}

void draw_normal(Threefry generator, float mean, float deviation, float* y, int64_t count) {
  draw_on_all_threads(generator, count, [=](int64_t i, int64_t used, Words words) NBLA_INLINE_LAMBDA {
    fma(Draw::normal(words), deviation, mean).store(y + i, used);
  });
}

void draw_gamma(Threefry generator, float k, float scale, float* y, int64_t count) {
  const Threefry attempts = generator.branch(0);
  draw_on_all_threads(generator.branch(1), count,
                      [=](int64_t i, int64_t used, Words words)
                          NBLA_INLINE_LAMBDA { Draw::gamma(attempts, words, k, scale).store(y + i, used); });
}

void draw_beta(Threefry generator, float alpha, float beta, float* y, int64_t count) {
  const Threefry attempts_a = generator.branch(0), attempts_b = generator.branch(1);
  draw_on_all_threads(generator.branch(2), count,
                      [=](int64_t i, int64_t used, Words words) NBLA_INLINE_LAMBDA {
                        Draw::beta(attempts_a, attempts_b, words, alpha, beta).store(y + i, used);
                      });
}

void drop_out(Threefry generator, int64_t first, int64_t step, double p, const float* x, float* y,
              int64_t count) {
  const DropRule rule(p);
  const Ints scale = to_bits(rule.scale);
  for_each_word(generator, first, step, count, [&](int64_t i, int64_t used, Words words) NBLA_INLINE_LAMBDA {
    (Vec::load(x + i, used) * from_bits(words.low >= rule.threshold ? scale : Ints{})).store(y + i, used);
  });
}

}  // namespace nbla::kernels::NBLA_ISA
