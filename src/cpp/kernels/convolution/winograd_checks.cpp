#include "kernels/convolution/winograd_checks.hpp"

#include "core/thread_pool.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

// Scans that may stop early look at their result after this many floats.
constexpr int64_t checked_at_once = 1024;

float peak_of(const float* values, int64_t count) {
  constexpr int64_t most_parts = 64, least_part = 1 << 14;
  const int64_t parts = bounded(count / least_part, 1, most_parts);
  Peak peaks[most_parts];
  parallel_for(parts, count / parts, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) {
      const Range range = piece(count, parts, part, lanes);
      Peak peak;
      for_each_vector(range.size(),
                      [&](int64_t i, int64_t n) { peak.add(Vec::load(values + range.begin + i, n)); });
      peaks[part] = peak;
    }
  });
  for (int64_t part = 1; part < parts; ++part) peaks[0].add(peaks[part]);
  return peaks[0].value();
}

// Whether `peak` dwarfs nearly all the values that are not zero. Trained weights and their gradients have
// long tails, and many of them may be dead, so both margins are wide.
bool is_outlier(float peak, const float* values, int64_t count) {
  constexpr float dwarfed = 1.0f / 2048;
  constexpr int64_t rarity = 8;  // at most one value in so many is an outlier
  if (!(peak < largest_transformed)) return true;
  int64_t large = 0, nonzero = 0;
  for (int64_t first = 0; first < count && large * rarity < count; first += checked_at_once) {
    Vec large_here = 0, nonzero_here = 0;
    for_each_vector(lesser(checked_at_once, count - first), [&](int64_t i, int64_t n) {
      const Vec size = abs(Vec::load(values + first + i, n));
      large_here += select(size > peak * dwarfed, 1, 0);
      nonzero_here += select(size > 0, 1, 0);
    });
    large += static_cast<int64_t>(sum_of_lanes(large_here));
    nonzero += static_cast<int64_t>(sum_of_lanes(nonzero_here));
  }
  return large * rarity < nonzero;
}

// A filter of zeros does not count, since it gives zeros either way.
bool is_whole_filter(const Mapping& m, const float* filter) {
  const int64_t rows = m.transposed ? m.inputs : 1, row = m.inputs / rows * m.taps;
  Peak peak;
  for (int64_t i = 0; i < rows; ++i, filter += m.input_stride) {
    if (!are_whole_numbers(filter, row)) return false;
    for_each_vector(row, [&](int64_t j, int64_t n) { peak.add(Vec::load(filter + j, n)); });
  }
  return peak.value() != 0;
}

}  // namespace

void Cancellation::add_atomically(const Cancellation& other) {
  while (__atomic_test_and_set(&locked_, __ATOMIC_ACQUIRE)) continue;
  small_ += other.small_;
  all_ += other.all_;
  largest_terms_.add(other.largest_terms_);
  __atomic_clear(&locked_, __ATOMIC_RELEASE);
}

bool Cancellation::is_severe(const float* gradient, int64_t count) const {
  constexpr double severe_share = 1.0 / 32;
  double small = 0, all = 0;
  for (int lane = 0; lane < lanes; ++lane) {
    small += small_[lane];
    all += all_[lane];
  }
  return small > severe_share * all || is_outlier(largest_terms_.value(), gradient, count);
}

bool are_whole_numbers(const float* values, int64_t count) {
  for (int64_t i = 0; i < count; i += lanes) {
    const Vec some = Vec::load(values + i, lesser(lanes, count - i));
    if (any(rint(some) != some)) return false;
  }
  return true;
}

bool weights_suit_winograd(const Mapping& m, const float* weights) {
  if (is_outlier(peak_of(weights, m.weight_floats()), weights, m.weight_floats())) return false;
  for (int64_t group = 0; group < m.conv.groups; ++group, weights += m.inputs * m.outputs * m.taps) {
    for (int64_t output = 0; output < m.outputs; ++output) {
      if (is_whole_filter(m, weights + output * m.output_stride)) return false;
    }
  }
  return true;
}

}  // namespace nbla::kernels::NBLA_ISA
