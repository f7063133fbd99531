// Short lists of numbers that follow from arguments and shapes alone.
#include "schema/range.hpp"

#include <cmath>

#include "core/thread_pool.hpp"
#include "ops/base/op.hpp"

namespace nbla::ops {
namespace {

// Each value is worked out by itself, so that rounding errors do not add up.
void write_range(const View& y, double start, double step) {
  float* values = y.data();
  parallel_for(y.shape[0], 4, [=](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i)
      values[i] = static_cast<float>(start + static_cast<double>(i) * step);
  });
}

}  // namespace

struct Arange : Kernel<schema::Arange> {
  Types infer(const Values&) const override {
    NBLA_REQUIRE(std::isfinite(start) && std::isfinite(stop) && std::isfinite(step) && step != 0,
                 "start, stop and step must be finite, and step not 0, got {}, {} and {}", start, stop, step);
    // Model files keep the arguments as float32, so that is the rounding to allow for.
    const double steps = (double{stop} - start) / step;
    const double rounding = std::min(0x1p-23 * (std::abs(start) + std::abs(stop)) / std::abs(step), 1e-3);
    const double count = steps > 0 ? std::max(std::ceil(steps - rounding), 1.0) : 0;
    NBLA_REQUIRE(count < 0x1p62, "from {} to {} in steps of {} is too many values", start, stop, step);
    return {{{static_cast<int64_t>(count)}}};
  }
  void run(const Call& call) const override { write_range(call.out[0], start, step); }
};
NBLA_DEFINE_OP(Arange)

struct Linspace : Kernel<schema::Linspace> {
  Types infer(const Values&) const override {
    NBLA_REQUIRE(num >= 0, "num must not be negative, got {}", num);
    return {{{num}}};
  }
  void run(const Call& call) const override {
    write_range(call.out[0], start, num > 1 ? (double{stop} - start) / static_cast<double>(num - 1) : 0);
    if (num > 1) call.out[0].data()[num - 1] = static_cast<float>(stop);
  }
};
NBLA_DEFINE_OP(Linspace)

// Named apart from its schema entry, which would hide core::Shape.
struct ShapeOf : Kernel<schema::Shape> {
  IntList sizes(const core::Shape& x) const {
    const int64_t rank = x.ndim();
    const auto bound = [&](int64_t i) { return std::clamp<int64_t>(i < 0 ? i + rank : i, 0, rank); };
    return x.slice(bound(start), std::max(bound(start), end == 0 ? rank : bound(end)));
  }
  Types infer(const Values& in) const override { return {{{sizes(in[0].shape()).size()}}}; }
  void arrange(Arrangement& a) const override { a.accept_any(0); }
  void run(const Call& call) const override {
    std::ranges::copy(sizes(call.in[0].shape), call.out[0].data());
  }
};
OpPtr make_op(const schema::Shape& args) { return make_defined<ShapeOf>(args); }

}  // namespace nbla::ops
