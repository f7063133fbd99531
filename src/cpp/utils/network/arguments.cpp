#include "utils/network/arguments.hpp"

namespace nbla::utils {
namespace {

using namespace core;
using google::protobuf::FieldDescriptor;
using ops::ArgumentType;

// An element of a repeated field, or with an index below 0 the value of a single one.
template <class T>
T number_in(const Message& message, const FieldDescriptor* field, int index) {
  const google::protobuf::Reflection& access = *message.GetReflection();
#define NBLA_CASE(KIND, Name)                                      \
  case FieldDescriptor::CPPTYPE_##KIND:                            \
    return convert<T>(index < 0 ? access.Get##Name(message, field) \
                                : access.GetRepeated##Name(message, field, index));
  switch (field->cpp_type()) {
    NBLA_CASE(BOOL, Bool)
    NBLA_CASE(INT64, Int64)
    NBLA_CASE(FLOAT, Float)
    NBLA_CASE(DOUBLE, Double)
    default: NBLA_FAIL("the argument {} is not a number", std::string(field->name()));
  }
#undef NBLA_CASE
}

template <class List>
List list_in(const Message& message, const FieldDescriptor* field) {
  using Number = typename List::value_type;
  const google::protobuf::Reflection& access = *message.GetReflection();
  if (field->message_type() == proto::Shape::descriptor())
    return list_in<List>(access.GetMessage(message, field), field->message_type()->field(0));
  if (!field->is_repeated()) return {number_in<Number>(message, field, -1)};
  List list;
  for (int i = 0; i < access.FieldSize(message, field); ++i)
    list.push_back(number_in<Number>(message, field, i));
  return list;
}

ops::Argument argument_in(const Message& message, const FieldDescriptor* field, ArgumentType type) {
  switch (type) {
    case ArgumentType::boolean: return number_in<bool>(message, field, -1);
    case ArgumentType::integer: return number_in<int64_t>(message, field, -1);
    case ArgumentType::real: return number_in<double>(message, field, -1);
    case ArgumentType::integers: return list_in<IntList>(message, field);
    case ArgumentType::reals: return list_in<FloatList>(message, field);
    default: return message.GetReflection()->GetString(message, field);
  }
}

}  // namespace

const FieldDescriptor* arguments_field(const Message& owner, const std::string& type) {
  const std::string wanted = type + "Parameter";
  const google::protobuf::OneofDescriptor& choice = *owner.GetDescriptor()->FindOneofByName("parameter");
  for (int i = 0; i < choice.field_count(); ++i) {
    if (choice.field(i)->message_type()->name() == wanted) return choice.field(i);
  }
  return nullptr;
}

ops::Arguments read_arguments(const Message& owner, const std::string& type,
                              std::span<const ops::ArgumentInfo> fields) {
  ops::Arguments arguments;
  if (fields.empty()) return arguments;
  const FieldDescriptor* const holder = arguments_field(owner, type);
  NBLA_REQUIRE(holder, "a file has no place for the arguments of {}", type);
  const Message& message = owner.GetReflection()->GetMessage(owner, holder);
  for (const ops::ArgumentInfo& info : fields) {
    const FieldDescriptor* const field = message.GetDescriptor()->FindFieldByName(info.name);
    arguments.push_back(field ? argument_in(message, field, info.type) : model::default_argument(type, info));
  }
  return arguments;
}

}  // namespace nbla::utils
