// The arguments in a Function or Solver message, matched with those of the op schema by their names.
#pragma once

#include "ops/base/op_info.hpp"
#include "utils/files/messages.hpp"

namespace nbla::utils {

struct NamedArguments {
  std::span<const ops::ArgumentInfo> fields;
  ops::Arguments values;

  // Null unless there is an argument of that name and type.
  template <class T>
  T* find(std::string_view name) {
    const auto field = std::ranges::find(fields, name, &ops::ArgumentInfo::name);
    return field == fields.end() ? nullptr : std::get_if<T>(&values[field - fields.begin()]);
  }
  template <class T>
  T value_or(std::string_view name, T otherwise) {
    const T* value = find<T>(name);
    return value ? *value : otherwise;
  }
};

// The field of `owner` that holds the arguments of `type`: affine_param for "Affine". Null if there is none.
const google::protobuf::FieldDescriptor* arguments_field(const Message& owner, const std::string& type);

// What the message leaves out is zero.
NamedArguments read_arguments(const Message& owner, const std::string& type,
                              std::span<const ops::ArgumentInfo> fields);

bool has_plain_default(std::string_view type, const ops::ArgumentInfo& field);
// The schema's default, if it is a plain value; otherwise zero or empty.
ops::Argument default_argument(std::string_view type, const ops::ArgumentInfo& field);

}  // namespace nbla::utils
