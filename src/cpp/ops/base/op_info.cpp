#include "ops/base/op_info.hpp"

#include <mutex>

#include "core/error.hpp"

namespace nbla::ops {
namespace {

std::mutex registry_mutex;

std::vector<const OpInfo*>& registry() {
  static std::vector<const OpInfo*> ops = schema_ops();
  return ops;
}

const OpInfo* lookup(std::string_view class_name) {
  const auto found = std::ranges::find(registry(), class_name, &OpInfo::class_name);
  return found == registry().end() ? nullptr : *found;
}

void check_choice(const ArgumentInfo& field, const std::string& text) {
  const bool listed = core::format(", {}, ", field.choices).find(", " + text + ", ") != std::string::npos;
  NBLA_REQUIRE(listed && text.find(',') == std::string::npos, "{} must be one of {}, got '{}'", field.name,
               field.choices, text);
}

template <class T>
Argument read_field(const void* field) {
  return *static_cast<const T*>(field);
}

}  // namespace

void write_arguments(std::span<const ArgumentInfo> fields, const Arguments& arguments, void* target) {
  NBLA_REQUIRE(arguments.size() == std::ssize(fields), "expected {} arguments, got {}", fields.size(),
               arguments.size());
  for (int i = 0; i < arguments.size(); ++i) {
    const ArgumentInfo& field = fields[i];
    NBLA_REQUIRE(arguments[i].index() == static_cast<size_t>(field.type), "{} has the wrong type",
                 field.name);
    if (field.choices) check_choice(field, std::get<std::string>(arguments[i]));
    void* const place = static_cast<char*>(target) + field.offset;
    std::visit([&]<class T>(const T& value) { *static_cast<T*>(place) = value; }, arguments[i]);
  }
}

Arguments read_arguments(std::span<const ArgumentInfo> fields, const void* source) {
  constexpr Argument (*readers[])(const void*) = {read_field<bool>,      read_field<int64_t>,
                                                  read_field<double>,    read_field<IntList>,
                                                  read_field<FloatList>, read_field<std::string>};
  Arguments arguments;
  for (const ArgumentInfo& field : fields) {
    arguments.push_back(
        readers[static_cast<int>(field.type)](static_cast<const char*>(source) + field.offset));
  }
  return arguments;
}

std::vector<const OpInfo*> registered_ops() {
  const std::lock_guard lock(registry_mutex);
  return registry();
}

void register_op(const OpInfo& info) {
  const std::lock_guard lock(registry_mutex);
  NBLA_REQUIRE(!lookup(info.class_name), "there already is an op named {}", info.class_name);
  registry().push_back(&info);
}

const OpInfo& find_op(std::string_view class_name) {
  const std::lock_guard lock(registry_mutex);
  const OpInfo* info = lookup(class_name);
  NBLA_REQUIRE(info, "there is no op named {}", class_name);
  return *info;
}

OpPtr make_op(const OpInfo& info, const Arguments& arguments) {
  return blaming(info.function_name, [&] { return info.make(info, arguments); });
}

}  // namespace nbla::ops
