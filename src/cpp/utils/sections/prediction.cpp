#include "utils/sections/prediction.hpp"

#include <cmath>

#include "exec/executor.hpp"

namespace nbla::utils {
namespace {

using namespace core;

// The mean and the standard deviation of each element over several runs, by Welford's method.
class Moments {
 public:
  void add(const Tensor& run) {
    if (runs_++ == 0) {
      shape_ = run.shape;
      means_.resize(shape_.count());
      squares_.resize(shape_.count());
    }
    NBLA_REQUIRE(run.shape == shape_, "the evaluations give different shapes, {} and {}", shape_, run.shape);
    const Tensor values = run.as(DType::float64).contiguous();
    for (size_t i = 0; i < means_.size(); ++i) {
      const double value = values.data<double>()[i], before = means_[i];
      // In this form an infinite value gives an infinite mean.
      means_[i] = (before * (runs_ - 1) + value) / runs_;
      squares_[i] += (value - before) * (value - means_[i]);
    }
  }
  Tensor mean() const {
    return tabulate(shape_, [&](int64_t i) { return means_[i]; });
  }
  Tensor deviation() const {
    return tabulate(shape_, [&](int64_t i) { return std::sqrt(std::abs(squares_[i]) / runs_); });
  }

 private:
  Shape shape_;
  int64_t runs_ = 0;
  std::vector<double> means_, squares_;
};

}  // namespace

Prediction::Prediction(Project& project, const proto::Executor& message, RandomPtr random)
    : Section(project, "executor", message, variable_names(message.output_variable()), std::move(random)),
      message_(message),
      summaries_(message.output_variable_size()) {
  graph()->network().topology.check_executor(name(), message.repeat_evaluation_type(),
                                             message.need_back_propagation());
}

bool Prediction::summarizes() const {
  const std::string& summary = message_.repeat_evaluation_type();
  return summary == "std" || (message_.num_evaluations() > 1 && summary != "last");
}

CgVariablePtr Prediction::output(int index) {
  const CgVariablePtr& result = graph()->variable(message_.output_variable(index).variable_name());
  if (!summarizes()) return result;
  CgVariablePtr& summary = summaries_[index];
  if (!summary) summary = std::make_shared<CgVariable>(std::make_shared<Variable>(result->shape()), false);
  if (summary->shape() != result->shape()) summary->variable()->reset_shape(result->shape(), true);
  return summary;
}

void Prediction::execute() {
  const graph::Variables roots = results();
  std::vector<Moments> moments(summarizes() ? roots.size() : 0);
  for (int64_t run = 0; run < std::max<int64_t>(message_.num_evaluations(), 1); ++run) {
    generate();
    exec::forward(roots, exec::Clearing::all);
    for (size_t i = 0; i < moments.size(); ++i) moments[i].add(roots[i]->variable()->data()->read());
  }
  const bool wants_deviation = message_.repeat_evaluation_type() == "std";
  for (size_t i = 0; i < moments.size(); ++i)
    output(i)->variable()->data()->assign(wants_deviation ? moments[i].deviation() : moments[i].mean());
}

}  // namespace nbla::utils
