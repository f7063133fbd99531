// An executor of a model file.
#pragma once

#include "utils/sections/section.hpp"

namespace nbla::utils {

class Prediction : public Section {
 public:
  Prediction(Project& project, const proto::Executor& message, RandomPtr random);

  const proto::Executor& message() const { return message_; }

  // A result itself, or what holds its summary over several evaluations.
  CgVariablePtr output(int index);
  // Runs the forward pass num_evaluations times.
  void execute();

 private:
  bool summarizes() const;

  proto::Executor message_;
  std::vector<CgVariablePtr> summaries_;
};

}  // namespace nbla::utils
