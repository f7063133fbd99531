#include "nbla/function.hpp"

#include "api/symbolic_scope.hpp"
#include "exec/executor.hpp"

namespace nbla::api {
namespace {

thread_local int symbolic_scopes = 0;

}  // namespace

SymbolicScope::SymbolicScope() { ++symbolic_scopes; }
SymbolicScope::~SymbolicScope() { --symbolic_scopes; }

OpOutputs call(const char* name, const Context* context, const vector<CgVariablePtr>& inputs,
               const ops::Arguments& arguments) {
  const ops::OpPtr op = ops::make_op(ops::find_op(name), arguments);
  const graph::Variables operands(inputs.begin(), inputs.end());
  const graph::Variables outputs =
      symbolic_scopes > 0
          ? CgFunction::connect(op, operands, {.context = make_shared<Context>()})
          : exec::call(op, operands, {.context = context ? make_shared<Context>(*context) : nullptr},
                       exec::api_settings());
  return OpOutputs(outputs.begin(), outputs.end());
}

FunctionPtr create(const char* name, const Context& context, const ops::Arguments& arguments) {
  return make_shared<Function>(ops::make_op(ops::find_op(name), arguments), context);
}

const core::Shape& shape_of(const CgVariablePtr& x) {
  static const core::Shape scalar;
  return x ? x->shape() : scalar;
}

OpInts repeated(int64_t item, int64_t count) { return core::IntList(std::max<int64_t>(count, 0), item); }

}  // namespace nbla::api
