// The optimizers and monitors of a model file.
#pragma once

#include <map>

#include "utils/sections/datasets.hpp"
#include "utils/sections/section.hpp"
#include "utils/sections/solvers.hpp"

namespace nbla::utils {

// A section that reads data sets, and whose value is the sum of the means of its results.
class Objective : public Section {
 protected:
  template <class SectionMessage>
  Objective(Project& project, const char* kind, const SectionMessage& message, Names results,
            RandomPtr random, Datasets& datasets, const std::string& reader)
      : Section(project, kind, message, std::move(results), std::move(random)),
        iterators_(datasets.open(project, reader, message.dataset_name(), message.network_name())) {
    require_sources();
    if (!iterators_.empty()) graph()->set_batch_size(iterators_[0]->state().batch_size);
  }

  // Fills the inputs with the next batch, and gives the variable to compute.
  const CgVariablePtr& prepare(Drawn& drawn);

  Iterators iterators_;

 private:
  graph::Variables terms_;  // that sum_ was built from
  CgVariablePtr sum_;
};

class Optimization : public Objective {
 public:
  Optimization(Project& project, const proto::Optimizer& message, RandomPtr random, Datasets& datasets);

  const proto::Optimizer& message() const { return message_; }
  const Solver& solver() const { return *solver_; }
  int64_t update_interval() const { return std::max<int64_t>(message_.update_interval(), 1); }
  // Whether gradients wait for an update.
  bool is_accumulating() const { return is_accumulating_; }
  // Iterations count from 0.
  bool is_active(int64_t iteration) const;

  // Adds a batch's gradients, updates if it is time, and gives the cost.
  double step(int64_t iteration, Drawn& drawn);

 private:
  void update();
  void forget_gradients();

  proto::Optimizer message_;
  std::unique_ptr<Solver> solver_;
  std::map<VariablePtr, float> multipliers_;  // of the learning rate, where they are not 1
  Schedule schedule_;
  bool is_accumulating_ = false;
};

class Monitoring : public Objective {
 public:
  Monitoring(Project& project, const proto::Monitor& message, RandomPtr random, Datasets& datasets);

  const proto::Monitor& message() const { return message_; }

  // The mean over as many whole batches as the data set holds.
  double measure();

 private:
  proto::Monitor message_;
};

}  // namespace nbla::utils
