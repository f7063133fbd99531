// Totals, products, and their running forms. No gradient here divides, so factors of zero are safe.
#include "schema/accumulation.hpp"

#include "ops/base/checks.hpp"
#include "ops/lines.hpp"
#include "ops/scans.hpp"

namespace nbla::ops {
namespace {

// The product of the elements before each one, or with `reverse` after it.
Value product_so_far(const Value& x, int64_t axis, bool reverse) {
  return emit(schema::Recurrence{.axis = axis, .reverse = reverse}, x);
}

// A kernel that gives one value for each element of its first input, by running along `axis`.
template <class Args>
struct Scanning : Kernel<Args> {
  Types infer(const Values& in) const override {
    in[0].shape().axis(this->axis);
    if (in.size() > 1) check_shape("term", in[1], in[0].shape());
    return {in[0].type()};
  }
  void arrange(Arrangement& a) const override { follow_first_input(a); }
  void run(const Call& call) const override {
    kernels::scan_lines(lines_along(call.in[0], this->axis), describe_scan(*this, call), call.out[0].data());
  }
};

}  // namespace

struct ReduceSum : Composite<schema::ReduceSum> {
  Values expand(const Values& in) const override { return {reshape(sum(in[0], iota(in[0].ndim())), {})}; }
};
NBLA_DEFINE_OP(ReduceSum)

struct ReduceMean : Composite<schema::ReduceMean> {
  Values expand(const Values& in) const override { return {reshape(mean(in[0], iota(in[0].ndim())), {})}; }
};
NBLA_DEFINE_OP(ReduceMean)

struct ProductOver : Definition<schema::ProductOver, ChainOp> {
  Chain steps;

  void prepare() { steps = reduction_chain(Reduction::product, axes); }
  const Chain& chain() const override { return steps; }

  // Each factor's slope is the product of those before it and those after it.
  void grad(Grad& g) const override {
    const Merger merger(g.input_shape(0), axes);
    const Value lines = merger.merge(g.input(0)), dy = reshape(g.dy(), merger.with_last(1));
    const Value before = product_so_far(lines, -1, false), after = product_so_far(lines, -1, true);
    g.add(0, merger.unmerge(in_one_pass([&] { return Values{before * after * dy}; })[0]));
  }
};
NBLA_DEFINE_OP(ProductOver)

struct Prod : Composite<schema::Prod> {
  Values expand(const Values& in) const override {
    const IntList over = in[0].shape().axes(axes, "axis");
    return {without_axes(emit(schema::ProductOver{.axes = over}, in[0]), over, keep_dims)};
  }
};
NBLA_DEFINE_OP(Prod)

struct Recurrence : Scanning<schema::Recurrence> {
  Reads grad_reads(const GradQuery& q) const override {
    return Reads::input(0) | q.if_wanted(0, Reads::output(0));
  }
  // The gradient of the terms obeys the same recurrence, run the other way.
  void grad(Grad& g) const override {
    const Value of_terms = emit(schema::Recurrence{.axis = axis, .reverse = !reverse}, g.input(0), g.dy());
    if (g.wants(0)) g.add(0, of_terms * g.output());
    g.add(1, of_terms);
  }
};
NBLA_DEFINE_OP(Recurrence)

struct CumSum : Scanning<schema::CumSum> {
  Reads grad_reads(const GradQuery&) const override { return {}; }
  void grad(Grad& g) const override {
    g.add(0, emit(schema::CumSum{.axis = axis, .exclusive = exclusive, .reverse = !reverse}, g.dy()));
  }
};
NBLA_DEFINE_OP(CumSum)

struct CumProd : Scanning<schema::CumProd> {
  // dx[j] is the product before j, times the sum over later i of dy[i] and the product between j and i.
  void grad(Grad& g) const override {
    const Value &x = g.input(0), dy = g.dy(), before = product_so_far(x, axis, reverse);
    const Value later =
        emit(schema::Recurrence{.axis = axis, .reverse = !reverse}, x, exclusive ? dy : dy * x);
    g.add(0, in_one_pass([&] { return Values{before * (exclusive ? later : later + dy)}; })[0]);
  }
};
NBLA_DEFINE_OP(CumProd)

}  // namespace nbla::ops
