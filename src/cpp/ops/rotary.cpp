// Rotary embedding as one kernel, which the planner puts in place of its slices, products and sum.
#include "kernels/rotary.hpp"

#include "core/loop_nest.hpp"
#include "core/thread_pool.hpp"
#include "ops/base/op.hpp"
#include "schema/attention.hpp"

namespace nbla::ops {

struct Rotary : Kernel<schema::Rotary> {
  Types infer(const Values& in) const override {
    const Shape& x = in[0].shape();
    NBLA_REQUIRE(!x.empty() && x.dim(-1) % 2 == 0, "x must have an even number of features, got shape {}", x);
    for (const int table : {1, 2}) {
      Shape whole = x;
      NBLA_REQUIRE(in[table].ndim() > 0 && in[table].dim(-1) == x.dim(-1) &&
                       broadcast_into(whole, in[table].shape()) && whole == x,
                   "{} must have whole rows and broadcast to x {}, got {}", info().input(table).name, x,
                   in[table].shape());
    }
    return {in[0].type()};
  }

  // The result keeps the order of x, in which the heads of a token usually lie side by side.
  void arrange(Arrangement& a) const override {
    for (int i = 0; i < a.input_count(); ++i) {
      if (a.input(i).strides.back() == 1) a.accept_any(i);
    }
    const Layout& x = a.input(0);
    if (x.strides.back() == 1 && x.order().back() == x.shape.ndim() - 1) a.produce(0, x.order());
  }

  void run(const Call& call) const override {
    const View &x = call.in[0], &cos = call.in[1], &sin = call.in[2], &y = call.out[0];
    const int64_t features = y.shape.dim(-1);
    const Layout* const arrays[] = {&x, &cos, &sin, &y};
    const LoopNest rows(y.shape.with_dim(-1, 1), y.order(), arrays, 4);
    parallel_for(rows.count(), 2 * features, [&](int64_t begin, int64_t end) {
      int64_t at[4] = {};
      LoopNest::Cursor cursor(rows, begin, at);
      for (int64_t row = begin; row < end; ++row, cursor.advance()) {
        kernels::rotate_pairs({x.data() + at[0], cos.data() + at[1], sin.data() + at[2], y.data() + at[3]},
                              features, interleaved);
      }
    });
  }
};
NBLA_DEFINE_OP(Rotary)

}  // namespace nbla::ops
