// The parameters that the networks of a model share: loaded, or made by their initializers.
#pragma once

#include "core/numpy_random.hpp"
#include "graph/variable.hpp"
#include "model/network/values.hpp"
#include "utils/files/messages.hpp"

namespace nbla::utils {

class Weights {
 public:
  struct Parameter {
    VariablePtr slot;
    bool need_grad = false;
  };

  // Slashes at the start of a name or after another do not count.
  static std::string canonical(const std::string& name);

  explicit Weights(uint32_t seed) : random_(seed) {}

  // A parameter that exists with the same shape is overwritten in place, so built graphs see the new values.
  void load(const StoredParameters& stored);
  // Makes those that `network`, which has no loops, declares and that have no values yet.
  void provide(const proto::Network& network);

  const Parameter& at(const std::string& name) const { return all_.at(canonical(name), "parameter"); }
  const Named<Parameter>& all() const { return all_; }
  StoredParameters stored() const;

 private:
  std::vector<const proto::Variable*> missing_from(const proto::Network& network) const;
  void initialize(const std::vector<const proto::Variable*>& missing);

  Named<Parameter> all_;
  core::NumpyRandom random_;
};

// A new float32 array, with value(i) as element i.
template <class Value>
core::Tensor tabulate(const core::Shape& shape, const Value& value) {
  const core::Tensor values = core::Tensor::empty(core::Layout::dense(shape), core::DType::float32);
  for (int64_t i = 0, count = shape.count(); i < count; ++i) values.data()[i] = value(i);
  return values;
}

core::Tensor draw(const model::Distribution& distribution, const core::Shape& shape,
                  core::NumpyRandom& random);

VariablePtr slot_with(const core::Tensor& values);

}  // namespace nbla::utils
