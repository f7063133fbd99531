// The schema of an op or solver at run time. The tables are generated from build_tools/schema.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/schema_types.hpp"

namespace nbla::ops {

using namespace core;

// Its alternatives are in the order of ArgumentType.
using Argument = std::variant<bool, int64_t, double, IntList, FloatList, std::string>;
using Arguments = SmallVector<Argument, 4>;
enum class ArgumentType { boolean, integer, real, integers, reals, text };

struct ArgumentInfo {
  const char* name;
  ArgumentType type;
  size_t offset;        // in the generated struct
  const char* choices;  // "a, b, c", or null for any text
};

// What an input is converted to before the op sees it.
enum class Role { float32, index, any };

struct InputInfo {
  const char* name;
  Role role = Role::float32;
  bool optional = false;
  bool variadic = false;
  bool no_gradient = false;
};

struct OpInfo {
  static constexpr int variadic = -1;

  const char* class_name;     // "MaxPooling"
  const char* function_name;  // "max_pooling"
  std::span<const InputInfo> inputs = {};
  std::span<const ArgumentInfo> arguments = {};
  int outputs = 1;
  bool internal = false;
  bool no_gradient = false;
  bool random = false;
  bool keeps_dtype = false;
  OpPtr (*make)(const OpInfo&, const Arguments&) = nullptr;

  // The last entry stands for all inputs from there on.
  const InputInfo& input(int index) const { return inputs[std::min<size_t>(index, inputs.size() - 1)]; }
  bool differentiable(int index) const { return !no_gradient && !input(index).no_gradient; }
};

// Between a list of arguments and the generated struct that `fields` describes.
void write_arguments(std::span<const ArgumentInfo> fields, const Arguments& arguments, void* target);
Arguments read_arguments(std::span<const ArgumentInfo> fields, const void* source);

// The ops of the schema, then those registered since.
std::vector<const OpInfo*> registered_ops();
void register_op(const OpInfo& info);
const OpInfo& find_op(std::string_view class_name);

OpPtr make_op(const OpInfo& info, const Arguments& arguments);

template <class Args>
OpPtr make_from_list(const OpInfo& info, const Arguments& arguments) {
  Args args;
  write_arguments(info.arguments, arguments, &args);
  return args.make();
}

// Generated.
std::vector<const OpInfo*> schema_ops();

}  // namespace nbla::ops
