#include "schema/random.hpp"

#include <cmath>

#include "core/loop_nest.hpp"
#include "core/thread_pool.hpp"
#include "kernels/random.hpp"
#include "ops/random.hpp"

namespace nbla::ops {
namespace {

bool fits_float32(double number) { return std::isfinite(static_cast<float>(number)); }

}  // namespace

struct Rand : Kernel<schema::Rand> {
  Types infer(const Values&) const override {
    NBLA_REQUIRE(fits_float32(low) && fits_float32(high) && low <= high,
                 "low and high must be finite, with low <= high, got {} and {}", low, high);
    return {{shape}};
  }
  void run(const Call& call) const override {
    kernels::draw_uniform(generator_of(call), low, high, call.out[0].data(), call.out[0].shape.count());
  }
};
NBLA_DEFINE_OP(Rand)

struct Randint : Kernel<schema::Randint> {
  Types infer(const Values&) const override {
    NBLA_REQUIRE(low < high, "high must be greater than low, got low {} and high {}", low, high);
    NBLA_REQUIRE(low >= INT32_MIN && high - 1 <= INT32_MAX,
                 "the numbers must fit int32, got low {} and high {}", low, high);
    return {{shape, DType::int32}};
  }
  void run(const Call& call) const override {
    kernels::draw_integers(generator_of(call), low, high, call.out[0].data<int32_t>(),
                           call.out[0].shape.count());
  }
};
NBLA_DEFINE_OP(Randint)

struct Randn : Kernel<schema::Randn> {
  Types infer(const Values&) const override {
    NBLA_REQUIRE(fits_float32(mu) && fits_float32(sigma), "mu and sigma must be finite, got {} and {}", mu,
                 sigma);
    return {{shape}};
  }
  void run(const Call& call) const override {
    kernels::draw_normal(generator_of(call), mu, sigma, call.out[0].data(), call.out[0].shape.count());
  }
};
NBLA_DEFINE_OP(Randn)

// For one key it is linear and its own transpose, so no mask is kept.
struct Dropout : Kernel<schema::Dropout> {
  Types infer(const Values& in) const override {
    NBLA_REQUIRE(p >= 0 && p < 1, "p must be at least 0 and less than 1, got {}", p);
    return {in[0].type()};
  }
  void arrange(Arrangement& a) const override {
    const AxisOrder order = a.input(0).order();
    a.require(0, order);
    a.produce(0, order);
  }
  // Walks the elements in the order of memory, and numbers them in logical order.
  void run(const Call& call) const override {
    const View &x = call.in[0], &y = call.out[0];
    const Layout logical = Layout::dense(y.shape), *const layouts[] = {&logical, &y};
    LoopNest rows(y.shape, y.order(), layouts, 2);
    const LoopNest::Loop row = rows.take_innermost();
    const kernels::Threefry generator = generator_of(call);
    parallel_for(y.shape.count(), 8, [&](int64_t begin, int64_t end) {
      int64_t offsets[2] = {};
      LoopNest::Cursor cursor(rows, begin / row.size, offsets);
      for (int64_t column = begin % row.size; begin < end; column = 0, cursor.advance()) {
        const int64_t count = std::min(row.size - column, end - begin), step = row.strides[0];
        kernels::drop_out(generator, offsets[0] + column * step, step, p, x.data() + begin, y.data() + begin,
                          count);
        begin += count;
      }
    });
  }
  bool can_overwrite(int input, int) const override { return input == 0; }

  Reads grad_reads(const GradQuery&) const override { return Reads::input(1); }
  void grad(Grad& g) const override { g.add(0, emit<Schema>(*this, g.dy(), g.input(1))); }
};
NBLA_DEFINE_OP(Dropout)

}  // namespace nbla::ops
