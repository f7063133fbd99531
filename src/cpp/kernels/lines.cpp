#include "kernels/lines.hpp"

#include "core/thread_pool.hpp"
#include "kernels/vec.hpp"

namespace nbla::kernels::NBLA_ISA {
namespace {

// So many neighbouring lines advance together, with their states in the first-level cache.
constexpr int64_t bundle = 512;

NBLA_INLINE int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

// Calls body(outer index, first inner index, width) for each bundle.
template <class Body>
void for_each_bundle(Lines lines, const Body& body) {
  const int64_t across = ceil_div(lines.inner, bundle);
  const int64_t cost = 2 * lines.length * smaller(round_up(lines.inner, 4), bundle);
  parallel_for(lines.outer * across, cost, [&](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) {
      const int64_t first = item % across * bundle;
      body(item / across, first, smaller(bundle, lines.inner - first));
    }
  });
}

// Whether `value` takes over from an earlier `best`.
NBLA_INLINE Mask beats(Vec value, Vec best) { return !(value <= best || is_nan(best)); }

// Each lane keeps its own best. The searches look for the largest of sign * x.
int64_t search_line(const float* x, int64_t length, Vec sign) {
  Vec best = -__builtin_inff(), where = from_bits(lane_numbers());
  for_each_vector(length, [&](int64_t i, int64_t used) {
    const Vec value = sign * Vec::load(x + i, used);
    const Mask better = first_lanes(used) && beats(value, best);
    best = select(better, value, best);
    where = select(better, from_bits(lane_numbers() + static_cast<int32_t>(i)), where);
  });
  const Vec top = max_of_lanes(best);
  const Ints winners = to_bits(select(best == top || is_nan(best), where, from_bits(Ints{} + INT32_MAX)));
  int32_t first = INT32_MAX;
  for (int lane = 0; lane < lanes; ++lane) first = winners[lane] < first ? winners[lane] : first;
  return first;
}

void search_bundle(const float* x, Lines lines, int64_t width, Vec sign, int64_t* index) {
  Vec best[bundle / lanes], where[bundle / lanes];
  for_each_vector(width, [&](int64_t i, int64_t used) {
    best[i / lanes] = sign * Vec::load(x + i, used);
    where[i / lanes] = from_bits(Ints{});
  });
  for (int32_t step = 1; step < lines.length; ++step) {
    for_each_vector(width, [&](int64_t i, int64_t used) {
      const Vec value = sign * Vec::load(x + step * lines.inner + i, used);
      const Mask better = beats(value, best[i / lanes]);
      best[i / lanes] = select(better, value, best[i / lanes]);
      where[i / lanes] = select(better, from_bits(Ints{} + step), where[i / lanes]);
    });
  }
  for (int64_t i = 0; i < width; ++i) index[i] = to_bits(where[i / lanes])[i % lanes];
}

template <bool has_factors, bool has_terms>
void scan_all(Lines lines, Scan scan, float* y) {
  constexpr double start = has_terms ? 0 : 1;
  const auto advance = [=](double state, int64_t at) {
    const double next = scan.step<has_factors, has_terms>(state, at);
    y[at] = static_cast<float>(scan.exclusive ? state : next);
    return next;
  };
  const int64_t stride = scan.reverse ? -lines.inner : lines.inner;
  for_each_bundle(lines, [&](int64_t outer, int64_t first, int64_t width) {
    int64_t at = (outer * lines.length + (scan.reverse ? lines.length - 1 : 0)) * lines.inner + first;
    if (width == 1) {  // the state stays in a register
      double state = start;
      for (int64_t step = 0; step < lines.length; ++step, at += stride) state = advance(state, at);
      return;
    }
    double states[bundle];
    for (int64_t i = 0; i < width; ++i) states[i] = start;
    for (int64_t step = 0; step < lines.length; ++step, at += stride) {
      for (int64_t i = 0; i < width; ++i) states[i] = advance(states[i], at + i);
    }
  });
}

}  // namespace

void arg_extreme(Lines lines, bool largest, const float* x, int64_t* index) {
  const float sign = largest ? 1 : -1;
  for_each_bundle(lines, [&](int64_t outer, int64_t first, int64_t width) {
    const float* const from = x + outer * lines.length * lines.inner + first;
    if (lines.inner == 1)
      index[outer] = search_line(from, lines.length, sign);
    else
      search_bundle(from, lines, width, sign, index + outer * lines.inner + first);
  });
}

void scan_lines(Lines lines, Scan scan, float* y) {
  if (!scan.factors) return scan_all<false, true>(lines, scan, y);
  if (!scan.terms) return scan_all<true, false>(lines, scan, y);
  scan_all<true, true>(lines, scan, y);
}

}  // namespace nbla::kernels::NBLA_ISA
