// Arrays continued past their edges. Along an axis, the result falls into runs that each read the source with
// one step. A choice of one run for each axis is a box, and a box is one strided copy, in any layout.
#include "ops/padding.hpp"

#include "core/copy.hpp"
#include "core/loop_nest.hpp"
#include "core/thread_pool.hpp"
#include "ops/base/checks.hpp"
#include "ops/base/expressions.hpp"
#include "ops/base/op.hpp"

namespace nbla::ops {
namespace {

constexpr int64_t endless = std::numeric_limits<int64_t>::max();
constexpr int64_t largest_offset = int64_t{1} << 48;

struct PaddingRun {
  int64_t source, step, length;
  bool outside = false;  // it holds the constant
};

// The run that starts at `position`, which may lie anywhere, on an axis of `size`.
PaddingRun run_at(int64_t position, int64_t size, std::string_view border) {
  if (position >= 0 && position < size) return {position, 1, size - position};
  if (border == "constant" || border == "repeat" || size == 1) {
    return {position < 0 ? 0 : size - 1, 0, position < 0 ? -position : endless, border == "constant"};
  }
  const int64_t edge = border == "symmetric";  // whether a mirror image repeats the element at its edge
  const int64_t period = 2 * (size - 1 + edge), phase = (position % period + period) % period;
  if (phase < size) return {phase, 1, position < 0 ? std::min(size - phase, -position) : size - phase};
  return {period - edge - phase, -1, period - phase};
}

struct PaddingBox {
  Layout source, extended;
  bool outside = false;
  bool middle = true;  // it is the source itself, not a continuation
};

// `box` has been cut along the axes before `axis`.
void for_each_box(const PaddingBox& box, const IntList& offsets, std::string_view border,
                  FunctionRef<void(const PaddingBox&)> visit, int axis = 0) {
  if (box.outside || axis == offsets.size()) return visit(box);
  const int64_t size = box.extended.shape[axis];
  for (int64_t start = 0; start < size;) {
    const int64_t position = start - offsets[axis];
    const PaddingRun run = run_at(position, box.source.shape[axis], border);
    const int64_t length = std::min(run.length, size - start);
    PaddingBox part{box.source, box.extended.sliced(axis, start, length), run.outside,
                    box.middle && !run.outside && run.source == position};
    part.source.offset += run.source * part.source.strides[axis];
    part.source.strides[axis] *= run.step;
    part.source.shape[axis] = length;
    for_each_box(part, offsets, border, visit, axis + 1);
    start += length;
  }
}

// to += from, where `to` may show an element many times.
void add_into(const View& from, const View& to) {
  const Layout* const arrays[] = {&from, &to};
  IntList distinct, repeated;
  for (const int64_t axis : from.order()) (to.strides[axis] == 0 ? repeated : distinct).push_back(axis);
  LoopNest targets(from.shape, distinct, arrays, 2);
  const LoopNest terms(from.shape, repeated, arrays, 2);
  const LoopNest::Loop line = targets.take_innermost();
  const int64_t term_count = terms.count(), from_step = line.strides[0], to_step = line.strides[1];
  parallel_for(targets.count(), 8 * line.size * term_count, [&](int64_t begin, int64_t end) {
    int64_t offsets[2] = {};
    LoopNest::Cursor target(targets, begin, offsets), term(terms, 0, offsets);
    for (int64_t i = begin; i < end; ++i, target.advance()) {
      for (int64_t k = 0; k < term_count; ++k, term.advance()) {
        const float* x = from.data() + offsets[0];
        float* y = to.data() + offsets[1];
        for (int64_t j = 0; j < line.size; ++j) y[j * to_step] += x[j * from_step];
      }
    }
  });
}

void check_extension(const Shape& source, const Shape& extended, const IntList& offsets,
                     std::string_view border) {
  NBLA_REQUIRE(source.ndim() == offsets.size() && extended.ndim() == offsets.size(),
               "shapes {} and {} must have an axis for each of the offsets {}", source, extended, offsets);
  for (int axis = 0; axis < offsets.size(); ++axis) {
    check_number("each of offsets", offsets[axis], -largest_offset, largest_offset);
    NBLA_REQUIRE(source[axis] > 0 || extended[axis] == 0 || border == "constant",
                 "axis {} of x {} is empty, so only a constant can fill it", axis, source);
  }
}

bool holds_source(const Shape& source, const Shape& extended, const IntList& offsets) {
  for (int axis = 0; axis < offsets.size(); ++axis) {
    if (offsets[axis] < 0 || offsets[axis] + source[axis] > extended[axis]) return false;
  }
  return true;
}

void keep_layout(Arrangement& a) {
  a.accept_any(0);
  a.produce(0, a.input(0).order());
}

}  // namespace

void unextend(const schema::Unextend& args, const View& x, const View& y,
              FunctionRef<void(const View&, const View&)> add_box) {
  if (!holds_source(y.shape, x.shape, args.offsets)) fill(y, 0);
  // The middle is most of the work, and can be a plain copy if it comes first.
  for_each_box({y, x}, args.offsets, "constant", [&](const PaddingBox& box) {
    if (box.middle) copy(x.with(box.extended), y.with(box.source));
  });
  for_each_box({y, x}, args.offsets, args.border, [&](const PaddingBox& box) {
    if (!box.outside && !box.middle) add_box(x.with(box.extended), y.with(box.source));
  });
}

struct Extend : Kernel<schema::Extend> {
  Types infer(const Values& in) const override {
    check_extension(in[0].shape(), shape, offsets, border);
    return {{shape, in[0].dtype()}};
  }
  void arrange(Arrangement& a) const override { keep_layout(a); }
  void run(const Call& call) const override {
    const View &x = call.in[0], &y = call.out[0];
    for_each_box({x, y}, offsets, border, [&](const PaddingBox& box) {
      box.outside ? fill(y.with(box.extended), value) : copy(x.with(box.source), y.with(box.extended));
    });
  }

  Reads grad_reads(const GradQuery&) const override { return {}; }
  void grad(Grad& g) const override {
    const Shape& x = g.input_shape(0);
    if (border != "constant" || !holds_source(x, shape, offsets))
      return g.add(0, emit(schema::Unextend{offsets, x, border}, g.dy()));
    Value dx = g.dy();
    for (int i = 0; i < x.ndim(); ++i) dx = slice(dx, i, offsets[i], x[i]);
    g.add(0, dx);
  }
};
NBLA_DEFINE_OP(Extend)

struct Unextend : Kernel<schema::Unextend> {
  Types infer(const Values& in) const override {
    check_extension(shape, in[0].shape(), offsets, border);
    return {{shape}};
  }
  void arrange(Arrangement& a) const override { keep_layout(a); }
  void run(const Call& call) const override { unextend(*this, call.in[0], call.out[0], &add_into); }
  Reads grad_reads(const GradQuery&) const override { return {}; }
  void grad(Grad& g) const override {
    g.add(0, emit(schema::Extend{offsets, g.input_shape(0), border, 0}, g.dy()));
  }
};
NBLA_DEFINE_OP(Unextend)

struct Pad : Composite<schema::Pad> {
  Values expand(const Values& in) const override {
    Shape y = in[0].shape();
    const int first = y.ndim() - pad_width.size() / 2;
    NBLA_REQUIRE(pad_width.size() % 2 == 0 && first >= 0,
                 "pad_width must hold a pair (before, after) for each of the last axes of x {}, got {}", y,
                 pad_width);
    IntList offsets(y.ndim(), 0);
    for (int i = 0; i < pad_width.size(); ++i) {
      NBLA_REQUIRE(pad_width[i] >= 0 && pad_width[i] <= largest_offset,
                   "pad_width must be from 0 to {}, got {}", largest_offset, pad_width);
      y[first + i / 2] += pad_width[i];
      if (i % 2 == 0) offsets[first + i / 2] = pad_width[i];
    }
    return {emit(schema::Extend{offsets, y, mode, constant_value}, in[0])};
  }
};
NBLA_DEFINE_OP(Pad)

struct Shift : Composite<schema::Shift> {
  Values expand(const Values& in) const override {
    const Shape& x = in[0].shape();
    NBLA_REQUIRE(shifts.size() <= x.ndim(), "shifts must have at most an entry for each axis of x {}, got {}",
                 x, shifts);
    IntList offsets(x.ndim() - shifts.size(), 0);
    for (const int64_t shift : shifts) {
      NBLA_REQUIRE(shift >= -largest_offset && shift <= largest_offset,
                   "shifts must be from -{} to {}, got {}", largest_offset, largest_offset, shifts);
      offsets.push_back(shift);
    }
    return {emit(schema::Extend{offsets, x, border_mode == "nearest" ? "repeat" : "symmetric", 0}, in[0])};
  }
};
NBLA_DEFINE_OP(Shift)

}  // namespace nbla::ops
