#include "model/network/values.hpp"

#include <cmath>

#include "core/names.hpp"

namespace nbla::model {
namespace {

using namespace core;

// Takes the one of `words` that `text` starts with off it.
std::string_view take_word(std::string_view& text, std::initializer_list<std::string_view> words) {
  for (const std::string_view word : words) {
    if (!text.starts_with(word)) continue;
    text.remove_prefix(word.size());
    return word;
  }
  return {};
}

// The connections into a unit (He), out of it (HeBackward), or both (Glorot).
int64_t fan(std::string_view layer, std::string_view rule, const Shape& shape) {
  const int rank = shape.ndim();
  const int64_t rows = rank ? shape[0] : 1, columns = shape.count(1, rank);
  const int64_t taps = layer == "Convolution" ? shape.count(2, rank) : shape.count(1, rank - 1);
  const int64_t inward = layer == "Affine" ? rows : columns,
                outward = layer == "Affine" ? columns : rows * taps;
  return std::max<int64_t>(1, rule == "Glorot" ? inward + outward : rule == "HeBackward" ? outward : inward);
}

std::vector<int64_t> long_axes_of_sample(const Shape& batch) {
  std::vector<int64_t> sizes(batch.begin() + 1, batch.end());
  std::erase(sizes, 1);
  return sizes;
}

bool is_same_layout(const Shape& found, const Shape& wanted) {
  if (found.empty() || wanted.empty() || found[0] != wanted[0] || found.count() != wanted.count())
    return false;
  const std::vector<int64_t> ours = long_axes_of_sample(found), theirs = long_axes_of_sample(wanted);
  return std::min(ours.size(), theirs.size()) <= 1 || ours == theirs;
}

}  // namespace

Distribution initializer_distribution(const std::string& parameter, const Shape& shape,
                                      const std::string& type, double multiplier) {
  if (type == "Constant" || type == "Range") return {type, multiplier};
  std::string_view rest = type;
  const std::string_view law = take_word(rest, {"Normal", "Uniform"});
  const std::string_view layer = take_word(rest, {"Affine", "Convolution", "CLConv"});
  const std::string_view rule = take_word(rest, {"HeForward", "HeBackward", "He", "Glorot"});
  require_valid(!law.empty() && layer.empty() == rule.empty() && rest.empty(),
                "parameter '{}' has the unknown initializer '{}'", parameter, type);
  if (!layer.empty()) multiplier *= std::sqrt((law == "Normal" ? 2.0 : 6.0) / fan(layer, rule, shape));
  return {std::string(law), multiplier};
}

Distribution generator_distribution(const std::string& type, double multiplier) {
  const Names laws{"Normal", "Uniform", "Range", "Constant"};
  if (!std::ranges::count(laws, type)) fail_to_find("type of generator", type, laws);
  return {type, multiplier};
}

void require_batch_fits(const std::string& input, const Shape& wanted, const std::string& column,
                        const Shape& found) {
  require_valid(found == wanted || is_same_layout(found, wanted),
                "the input '{}' has shape {}, but a batch of '{}' has shape {}", input, wanted, column,
                found);
}

}  // namespace nbla::model
