// An op is immutable and pure: it maps input values to output values. It is defined in one of a few ways,
// each a class below. docs/architecture.md shows how to add one.
#pragma once

#include "core/error.hpp"
#include "ops/base/grad.hpp"

namespace nbla::ops {

// State is updated by copying an output over an input, which a graph node does once for each forward pass.
struct Update {
  int input, output;
};
using Updates = SmallVector<Update, 2>;

class Op {
 public:
  enum class Kind { composite, view, kernel, value_shaped, opaque };

  virtual ~Op() = default;

  virtual Kind kind() const = 0;
  virtual const OpInfo& info() const = 0;
  virtual const void* argument_struct() const { return nullptr; }

  virtual std::string label() const { return info().class_name; }

  Arguments arguments() const { return read_arguments(info().arguments, argument_struct()); }
  // The arguments if this is that op, else null.
  template <class Args>
  const Args* as() const {
    return &info() == &Args::schema_info ? static_cast<const Args*>(argument_struct()) : nullptr;
  }

  // The shape rule: checks the inputs' types and the arguments, and gives the type of every output.
  virtual Types infer(const Values& in) const = 0;

  // Outputs past the visible ones are hidden: saved statistics, masks, new state.
  virtual int visible_outputs(int total) const {
    return info().outputs == OpInfo::variadic ? total : std::min(info().outputs, total);
  }
  virtual Updates updates() const { return {}; }
  // Whether a graph node's output is the very buffer of its input, under another shape.
  virtual bool shares_data() const { return false; }

  // What `grad` reads besides the outputs' gradients. All else may be freed before the backward pass.
  virtual Reads grad_reads(const GradQuery&) const { return Reads::all_inputs(); }
  // The gradient rule, in terms of other ops. It is called only if some gradient is wanted.
  virtual void grad(Grad&) const { NBLA_FAIL("{} has no gradient rule", info().class_name); }
};

// Written in terms of other ops. `expand` also checks the inputs; the shape rule, the gradient and what the
// gradient reads all follow from it. An intermediate value that the gradient needs is computed again, unless
// it is returned as a hidden output. Whoever overrides `grad` overrides `grad_reads` too.
class CompositeOp : public Op {
 public:
  Kind kind() const final { return Kind::composite; }
  virtual Values expand(const Values& in) const = 0;

  Types infer(const Values& in) const override;
  Reads grad_reads(const GradQuery& query) const override;
  void grad(Grad& g) const override;
};

// Shows the elements of input 0 under other strides, at no cost.
class ViewOp : public Op {
 public:
  Kind kind() const final { return Kind::view; }
  // May give none only if `in` is not contiguous; it is then copied, and this is asked again.
  virtual std::optional<Layout> view(const Layout& in, const Shape& out) const = 0;

  Reads grad_reads(const GradQuery&) const override { return {}; }
};

// The layouts that a kernel works on. Unless it says otherwise, all are contiguous in logical order.
class Arrangement {
 public:
  Arrangement(SmallVector<const Layout*, 4> inputs, const Types& outputs)
      : inputs_(std::move(inputs)), outputs_(outputs), needs_(inputs_.size()), orders_(outputs.size()) {}

  int input_count() const { return inputs_.size(); }
  int output_count() const { return outputs_.size(); }
  bool has_input(int index) const { return index < inputs_.size() && inputs_[index]; }
  const Layout& input(int index) const { return *inputs_[index]; }  // as it is now
  const Shape& output_shape(int index) const { return outputs_[index].shape; }

  void require(int input, AxisOrder order) { needs_[input] = {false, std::move(order)}; }
  void accept_any(int input) { needs_[input].any_strides = true; }
  void produce(int output, AxisOrder order) { orders_[output] = std::move(order); }

  // The layout that an input must be copied to first, if any.
  std::optional<Layout> conversion(int input) const;
  Layout output(int index) const;

 private:
  struct Need {
    bool any_strides = false;
    AxisOrder order;  // empty for logical order
  };

  SmallVector<const Layout*, 4> inputs_;
  const Types& outputs_;
  SmallVector<Need, 4> needs_;
  SmallVector<AxisOrder, 2> orders_;
};

struct Call {
  SmallVector<View, 4> in;
  SmallVector<View, 2> out;
  Flags present;  // of each input
  void* workspace = nullptr;

  bool has(int input) const { return input < present.size() && present[input]; }
  int64_t elements() const;
};

// Has loops of its own.
class KernelOp : public Op {
 public:
  Kind kind() const final { return Kind::kernel; }

  virtual void arrange(Arrangement&) const {}
  // Bytes, aligned to 64. The call has its layouts, but no memory yet.
  virtual int64_t workspace(const Call&) const { return 0; }
  // Writes every element of every output, and no input. Skipped if all outputs are empty.
  virtual void run(const Call& call) const = 0;

  // Whether an output may share the memory of an input that has the same layout.
  virtual bool can_overwrite(int /*input*/, int /*output*/) const { return false; }
  // Multiplications and additions, where they outweigh the memory traffic.
  virtual double flops(const Call&) const { return 0; }
};

// The shapes of its outputs depend on the values of its inputs, so it cannot be part of a composite or a
// plan.
class ValueShapedOp : public Op {
 public:
  using Tensors = SmallVector<Tensor, 2>;

  Kind kind() const final { return Kind::value_shaped; }
  // The inputs are contiguous; absent ones are null.
  virtual Tensors compute(const Tensors& in) const = 0;

  Types infer(const Values&) const final {
    NBLA_FAIL("the shape of {} depends on its inputs' values", info().class_name);
  }
};

// Joins an op's generated arguments to the way it is defined.
template <class Args, class Base>
struct Definition : Base, Args {
  // A definition may hide this, to work something out from its arguments once.
  void prepare() {}

  const OpInfo& info() const final { return Args::schema_info; }
  const void* argument_struct() const final { return static_cast<const Args*>(this); }
};

template <class Args>
using Composite = Definition<Args, CompositeOp>;
template <class Args>
using Viewing = Definition<Args, ViewOp>;
template <class Args>
using Kernel = Definition<Args, KernelOp>;
template <class Args>
using ValueShaped = Definition<Args, ValueShapedOp>;

template <class Defined, class Args>
OpPtr make_defined(const Args& args) {
  auto op = std::make_shared<Defined>();
  static_cast<Args&>(*op) = args;
  op->prepare();
  return op;
}

// Follows `struct Name : Composite<schema::Name> {...};` and the like, in namespace nbla::ops.
#define NBLA_DEFINE_OP(Name) \
  OpPtr make_op(const schema::Name& args) { return make_defined<Name>(args); }

// The shape rule, and a check that the shapes it gives can exist.
Types checked_infer(const Op& op, const Values& inputs);

// A builder that only works out shapes.
class ShapeBuilder final : public Builder {
 public:
  Values apply(const OpPtr& op, const Values& inputs) override {
    return placeholders(checked_infer(*op, inputs));
  }
};

}  // namespace nbla::ops
