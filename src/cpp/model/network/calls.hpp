// What a function in one of nnabla's files means. A file leaves out absent inputs and some arguments, and has
// its own ways to write the batch size.
#pragma once

#include "graph/cg_function.hpp"
#include "ops/base/op_info.hpp"

namespace nbla::model {

// The arguments of an op or a solver of the class `type`.
struct NamedArguments {
  std::string_view type;
  std::span<const ops::ArgumentInfo> fields;
  ops::Arguments values;

  // Null unless there is an argument of that name and type.
  template <class T>
  const T* find(std::string_view name) const {
    const auto field = std::ranges::find(fields, name, &ops::ArgumentInfo::name);
    return field == fields.end() ? nullptr : std::get_if<T>(&values[field - fields.begin()]);
  }
  template <class T>
  T* find(std::string_view name) {
    return const_cast<T*>(std::as_const(*this).template find<T>(name));
  }
  template <class T>
  T value_or(std::string_view name, T otherwise) const {
    const T* value = find<T>(name);
    return value ? *value : otherwise;
  }
};

inline NamedArguments named_arguments(const ops::OpInfo& op, ops::Arguments values) {
  return {op.class_name, op.arguments, std::move(values)};
}

// The schema's default, if it is a plain value; otherwise zero or empty.
ops::Argument default_argument(std::string_view type, const ops::ArgumentInfo& field);

// For a function that lacks its `block` of arguments. Raises unless zeros are its defaults.
void require_zero_defaults(const ops::OpInfo& op, const std::string& block);

// For each input of the op, its position among those that are present, or -1. `ranks` are theirs.
core::IntList input_places(const NamedArguments& arguments, const core::IntList& ranks);

struct CompletedCall {
  core::IntList input_places;
  ops::Arguments arguments;
  core::IntList
      batch_axes;   // the sizes of the `shape` argument that are still to be multiplied by the batch size
  int outputs = 0;  // to ask for
};

// `ranks` are those of the listed inputs, and `output` is the declared shape of the first of `outputs`.
CompletedCall complete_call(const ops::OpInfo& op, const ops::Arguments& written, const core::IntList& ranks,
                            const core::Shape& output, int outputs, int64_t saved_batch_size);

// nnabla 1.39 writes batch normalisation over several axes with a Transpose and a Reshape of each running
// statistic, so an update would reach only that copy. If `input` is such a copy, this gives the stored
// statistic, of which the caller makes a view in its place. Otherwise it gives null.
CgVariablePtr updated_statistic(const NamedArguments& arguments, int position, const CgVariablePtr& input);

// Whether it drops or augments at random, or follows the statistics of the batch.
bool works_as_in_training(const NamedArguments& arguments, int input_count);

}  // namespace nbla::model
