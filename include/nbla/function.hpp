// Function, and the types of the functions' arguments and results.
#pragma once

#include "nbla/common.hpp"

// `opts.name(value)` sets an option and returns `opts`; `opts.name()` reads it.
#define NBLA_OPTION(Opts, Type, name, initial) \
 private:                                      \
  Type name##_ = initial;                      \
                                               \
 public:                                       \
  Opts& name(Type value) {                     \
    name##_ = std::move(value);                \
    return static_cast<Opts&>(*this);          \
  }                                            \
  Type const& name() const { return name##_; }

namespace nbla {

// An op with its arguments and context, as `create_ReLU(ctx, false)` or `CgFunction::function` gives it.
class Function {
 public:
  Function(ops::OpPtr op, Context context) : op_(std::move(op)), context_(std::move(context)) {}

  string name() const { return op_->label(); }
  const Context& context() const { return context_; }
  const ops::OpPtr& op() const { return op_; }

 private:
  ops::OpPtr op_;
  Context context_;
};

// An argument that is a list of numbers: {2, 2}, a std::vector or a shape.
template <class List>
class ListArgument : public List {
 public:
  using Item = typename List::value_type;

  ListArgument() {}
  ListArgument(std::initializer_list<Item> items) : List(items) {}
  template <class Range>
    requires requires(const Range& items) { Item(*items.begin()); }
  ListArgument(const Range& items) : List(items.begin(), items.end()) {}

  // Leaves the choice to the function, as None does in Python.
  static ListArgument automatic() {
    ListArgument list;
    list.is_automatic_ = true;
    return list;
  }
  bool is_automatic() const { return is_automatic_; }

  template <class T>
  operator vector<T>() const {
    return vector<T>(this->begin(), this->end());
  }

 private:
  bool is_automatic_ = false;
};
using OpInts = ListArgument<core::IntList>;
using OpFloats = ListArgument<core::FloatList>;

// The results of a function that may have several. Where one variable is expected, it stands for the first.
class OpOutputs : public vector<CgVariablePtr> {
 public:
  using vector::vector;
  OpOutputs(CgVariablePtr only) : vector{std::move(only)} {}

  operator CgVariablePtr() const { return at(0); }
  CgVariable* operator->() const { return at(0).get(); }
};

// What the generated headers are written with.
namespace api {

// Adds a node. With a null `context`, it has the global one.
OpOutputs call(const char* op, const Context* context, const vector<CgVariablePtr>& inputs,
               const ops::Arguments& arguments);
FunctionPtr create(const char* op, const Context& context, const ops::Arguments& arguments);

// That of a scalar if `x` is null, which `call` goes on to refuse.
const core::Shape& shape_of(const CgVariablePtr& x);
OpInts repeated(int64_t item, int64_t count);

}  // namespace api
}  // namespace nbla
