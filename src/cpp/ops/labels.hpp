// Class numbers, as the losses and the metrics take them. A negative one marks a sample to ignore.
#pragma once

#include "ops/base/op.hpp"

namespace nbla::ops {

// Raises unless `target` has one label for each line of scores along `axis`.
inline void check_target(const Value& x, const Value& target, int64_t axis) {
  const Shape expected = x.shape().with_dim(x.shape().axis(axis), 1);
  NBLA_REQUIRE(target.shape() == expected, "target must have shape {} for x {} and axis {}, got {}", expected,
               x.shape(), axis, target.shape());
}

constexpr const char* label_is_no_number = "target must hold class numbers, got NaN or a huge number";
constexpr const char* label_is_too_large = "target must hold class numbers below {}, got {}";

// Calls visit(sample, position) for each label that is not negative, where the classes are the innermost
// axis.
template <class Visit>
void for_each_label(const View& target, int64_t classes, const Visit& visit) {
  const int64_t* const labels = target.data<int64_t>();
  for (int64_t sample = 0, count = target.shape.count(); sample < count; ++sample) {
    const int64_t label = labels[sample];
    NBLA_REQUIRE(label != INT64_MIN, label_is_no_number);
    NBLA_REQUIRE(label < classes, label_is_too_large, classes, label);
    if (label >= 0) visit(sample, sample * classes + label);
  }
}

}  // namespace nbla::ops
