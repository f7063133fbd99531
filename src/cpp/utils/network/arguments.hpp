// The arguments in a Function or Solver message, matched with those of the op schema by their names.
#pragma once

#include "model/network/calls.hpp"
#include "utils/files/messages.hpp"

namespace nbla::utils {

// The field of `owner` that holds the arguments of `type`: affine_param for "Affine". Null if there is none.
const google::protobuf::FieldDescriptor* arguments_field(const Message& owner, const std::string& type);

// What the message leaves out is zero.
ops::Arguments read_arguments(const Message& owner, const std::string& type,
                              std::span<const ops::ArgumentInfo> fields);

}  // namespace nbla::utils
