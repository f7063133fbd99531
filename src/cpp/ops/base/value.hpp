// Ops describe themselves by emitting other ops on Values. What that does is up to the current Builder: run
// kernels at once, add nodes to a graph, record a plan, or only work out shapes.
#pragma once

#include "core/tensor.hpp"
#include "ops/base/op_info.hpp"

namespace nbla::ops {

// A builder's own record of a value derives from this.
struct ValueNode {
  TensorType type;
};

// An array, a plain number, or nothing (an optional input that was not given).
class Value {
 public:
  Value() = default;
  explicit Value(std::shared_ptr<const ValueNode> node) : node_(std::move(node)) {}
  template <class T>
    requires std::is_arithmetic_v<T>
  Value(T number) : number_(static_cast<double>(number)) {}

  explicit operator bool() const { return node_ || number_; }
  const std::optional<double>& number() const { return number_; }
  const ValueNode* node() const { return node_.get(); }

  const TensorType& type() const { return node_ ? node_->type : scalar_type; }
  const Shape& shape() const { return type().shape; }
  DType dtype() const { return type().dtype; }
  int ndim() const { return shape().ndim(); }
  int64_t dim(int axis) const { return shape().dim(axis); }

 private:
  static inline const TensorType scalar_type;

  std::shared_ptr<const ValueNode> node_;
  std::optional<double> number_;
};

using Values = SmallVector<Value, 4>;
using Types = SmallVector<TensorType, 2>;

class Builder {
 public:
  // Makes a builder this thread's current one for as long as the scope lives.
  class Scope {
   public:
    explicit Scope(Builder& builder);
    ~Scope();
    Scope(const Scope&) = delete;

   private:
    Builder* outer_;
  };
  static Builder& current();

  virtual ~Builder() = default;

  // The inputs are arrays of the dtypes that the schema asks for. Gives every output, hidden ones too.
  virtual Values apply(const OpPtr& op, const Values& inputs) = 0;

  // Whether what is emitted may be differentiated in its turn.
  virtual bool differentiable() const { return false; }
  // Whether each op runs by itself, at once.
  virtual bool eager() const { return false; }
};

// Converts the inputs as the schema asks, and hands the op to the current builder.
Values emit_all(const OpPtr& op, Values inputs);

// emit(schema::Transpose{.axes = {1, 0}}, x). `emit` gives the first output.
template <class Args>
  requires requires(const Args& args) { args.make(); }
Values emit_all(const Args& args, Values inputs) {
  return emit_all(args.make(), std::move(inputs));
}
template <class Args, class... Inputs>
Value emit(const Args& args, const Inputs&... inputs) {
  return std::move(emit_all(args, Values{Value(inputs)...})[0]);
}

// A value that has a type and nothing else.
Value placeholder(TensorType type);
Values placeholders(const Types& types);

}  // namespace nbla::ops
