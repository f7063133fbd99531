#include "solvers/solver.hpp"

#include <algorithm>
#include <cmath>

#include "core/error.hpp"
#include "core/host.hpp"
#include "core/sparse_rows.hpp"
#include "solvers/engine.hpp"
#include "solvers/pending_gradient.hpp"

namespace nbla {

using namespace ops;

namespace {

// A step is taken on the first device that has one of the parameter's arrays. Memory that the program can see
// must stay where it is.
Device* place_of(const Solver::Parameter& parameter) {
  SmallVector<const NdArray*, 2 + kernels::SolverArrays::max_states> arrays{parameter.variable->grad().get(),
                                                                            parameter.variable->data().get()};
  for (const VariablePtr& state : parameter.states) arrays.push_back(state->data().get());
  Device* device = nullptr;
  for (const NdArray* const array : arrays) {
    if (array->is_window()) return nullptr;
    if (array->buffer()->exposed()) return array->buffer()->device();
    if (!device) device = array->buffer()->device();
  }
  return device;
}

}  // namespace

// The arrays of parameters that are worked on in one parallel loop.
class Solver::Batch {
 public:
  std::vector<kernels::SolverArrays> arrays;
  std::vector<int64_t> step_numbers;
  std::vector<solvers::PendingGradient> pending;
  Device* device = nullptr;  // of all the arrays

  solvers::Engine& engine() const { return solvers::engine_of(device); }
  int64_t count() const { return count_; }

  // Converted copies of gradients live as long as the batch, so it must not grow with the model. On a device,
  // each batch costs a launch.
  bool is_full() const { return !device && count_ >= 1 << 20; }

  // Parameters can share buffers, as tied weights do. They must then take their turns.
  bool has_written(const Parameter& parameter) const {
    const auto written = [&](const NdArrayPtr& array) { return array->buffer()->written_at() > begun_; };
    return written(parameter.variable->data()) || written(parameter.variable->grad()) ||
           std::ranges::any_of(parameter.states, [&](const auto& state) { return written(state->data()); });
  }

  const float* read(NdArray& array) {
    if (needs_conversion(array)) return convert_later(array, false);
    return held_.emplace_back(array.read(DType::float32, device).contiguous()).data();
  }
  float* modify(NdArray& array) {
    if (array.buffer()->recipe()) array.read();  // or the values would be copied once they are made
    if (needs_conversion(array)) return convert_later(array, true);
    if (!array.is_window()) return held_.emplace_back(array.modify(DType::float32, true, device)).data();
    NBLA_REQUIRE(!device, "a parameter was narrowed in the middle of its step");
    // Holding a window would make the next write to its buffer, through another window, go to a copy.
    array.modify(DType::float32);
    return windows_.emplace_back(array.expose(DType::float32))->tensor().data();
  }

  // The memory that `read` and `modify` have given is valid only after this.
  void convert() {
    engine().copy_each(conversions_);
    for (const auto& [buffer, converted] : replaced_) buffer->assign(converted);
  }

  void add(const kernels::SolverArrays& of_parameter) {
    arrays.push_back(of_parameter);
    count_ += of_parameter.count;
  }

  // Adds a gradient, as `weights` if it is to be written. Of a sparse one, these are the rows that it has.
  void add_gradient(NdArray& gradient, bool writes) {
    if (const auto sparse = device ? nullptr : SparseArray::of(gradient)) {
      const SparseRows rows(held_.emplace_back(writes ? sparse->modify() : sparse->read()).base);
      return add({rows.count() * rows.width(), rows.values(), rows.values(), {}});
    }
    add({gradient.shape().count(),
         writes ? modify(gradient) : nullptr,
         writes ? nullptr : read(gradient),
         {}});
  }

  // For an update. Gives the gradient's memory, or null if it is sparse.
  const float* take_gradient(NdArray& gradient, const NdArray& weights, bool by_pieces) {
    solvers::PendingGradient& own = pending.emplace_back();
    if (device || !by_pieces) return read(gradient);
    if (const auto sparse = SparseArray::of(gradient)) {
      own.sparse = sparse->read();
      return nullptr;
    }
    own.adjustments = solvers::take_adjustments(gradient, weights);
    return own.adjustments.empty() ? read(gradient) : own.adjusted = modify(gradient);
  }

 private:
  // A device's gradients may be float16 or channels-last. They are converted together.
  bool needs_conversion(const NdArray& array) const {
    const SyncedArray& buffer = *array.buffer();
    if (!device || buffer.device() != device || buffer.exposed() || array.is_window()) return false;
    const bool is_in_order = buffer.order(array.shape()) == iota(array.shape().ndim());
    return array.dtype() == DType::float16 || (array.dtype() == DType::float32 && !is_in_order);
  }

  float* convert_later(NdArray& array, bool writes) {
    const Tensor stored = held_.emplace_back(array.read(array.dtype(), device));
    const Tensor converted =
        held_.emplace_back(Tensor::empty(Layout::dense(stored.shape), DType::float32, device));
    conversions_.push_back({stored, converted});
    if (writes) {
      array.buffer()->touch();
      replaced_.emplace_back(array.buffer(), converted);
    }
    return converted.data();
  }

  std::vector<solvers::ArrayCopy> conversions_;
  std::vector<std::pair<SyncedArrayPtr, Tensor>> replaced_;
  std::vector<Tensor> held_;
  std::vector<std::unique_ptr<Exposure>> windows_;
  int64_t count_ = 0;
  Moment begun_ = now();
};

const solvers::RuleInfo& Solver::find_rule(std::string_view name) {
  for (const solvers::RuleInfo* rule : solvers::schema_rules()) {
    if (rule->name == name) return *rule;
  }
  NBLA_FAIL("there is no solver named {}", name);
}

Solver::Solver(std::string_view rule, Arguments arguments)
    : rule_(&find_rule(rule)), arguments_(std::move(arguments)) {
  NBLA_REQUIRE(arguments_.size() == std::ssize(rule_->arguments), "{} takes {} arguments, got {}", rule,
               rule_->arguments.size(), arguments_.size());
  // nnabla keeps them as float32, which shows in 1 - beta2.
  for (Argument& argument : arguments_) {
    if (double* number = std::get_if<double>(&argument)) *number = static_cast<float>(*number);
  }
  traits_ = rule_->methods.traits(arguments_);
  first_learning_rate_ = learning_rate();
}

void Solver::set_learning_rate(double rate) { arguments_[0] = double{static_cast<float>(rate)}; }

void Solver::set_parameter(const std::string& name, VariablePtr variable, bool retain_state) {
  const auto [position, is_new] = positions_.try_emplace(name, parameters_.size());
  if (is_new) parameters_.emplace_back();
  if (!is_new && retain_state) {
    const Shape& known = parameters_[position->second].variable->shape();
    NBLA_REQUIRE(variable->shape() == known,
                 "set_parameters: to keep its state, '{}' must have shape {}, got {}", name, known,
                 variable->shape());
    return;
  }
  Parameter& parameter = parameters_[position->second] = {name, std::move(variable), {}};
  while (parameter.states.size() < state_names().size()) {
    parameter.states.push_back(std::make_shared<Variable>(parameter.variable->shape()));
    parameter.states.back()->data()->zero();
  }
}

void Solver::remove_parameter(const std::string& name) {
  const auto found = positions_.find(name);
  if (found == positions_.end()) return;
  const size_t removed = positions_.extract(found).mapped();
  parameters_.erase(parameters_.begin() + removed);
  for (auto& [key, position] : positions_) position -= position > removed;
}

void Solver::clear_parameters() {
  parameters_.clear();
  positions_.clear();
}

Solver::Parameter& Solver::named(const std::string& name) {
  const auto found = positions_.find(name);
  NBLA_REQUIRE(found != positions_.end(), "{} has no parameter named '{}'", rule_->name, name);
  return parameters_[found->second];
}

void Solver::set_state(const std::string& name, std::vector<VariablePtr> states, int64_t t) {
  Parameter& parameter = named(name);
  NBLA_REQUIRE(states.size() == state_names().size(), "{} keeps {} states for each parameter, got {}",
               rule_->name, state_names().size(), states.size());
  NBLA_REQUIRE(t >= 0 && t < INT64_MAX / 2, "the step count of '{}' must not be negative or huge, got {}",
               name, t);
  parameter.states = std::move(states);
  parameter.t = t;
}

// By position, since a hook or another thread may change the list meanwhile.
void Solver::for_all_used(const Hooks& hooks, FunctionRef<void(Parameter&, Batch&)> gather,
                          FunctionRef<void(const Batch&)> run) {
  Batch batch;
  const auto flush = [&] {
    if (!batch.arrays.empty()) {
      batch.convert();
      const KernelScope kernels(batch.count());
      run(batch);
    }
    batch = Batch();
  };
  for (size_t i = 0; i < parameters_.size(); ++i) {
    if (parameters_[i].variable->grad()->buffer()->zeroing()) continue;
    if (batch.is_full() || batch.has_written(parameters_[i])) flush();
    if (hooks.before) hooks.before();
    if (i < parameters_.size()) {
      Device* const device = place_of(parameters_[i]);
      if (device != batch.device) flush();
      batch.device = device;
      gather(parameters_[i], batch);
    }
    if (hooks.before || hooks.after) flush();
    if (hooks.after) hooks.after();
  }
  flush();
}

void Solver::zero_grad() {
  for (const Parameter& parameter : parameters_) parameter.variable->grad()->zero();
}

void Solver::check_states(const Parameter& parameter) const {
  const Shape& shape = parameter.variable->shape();
  for (size_t i = 0; i < parameter.states.size(); ++i) {
    NBLA_REQUIRE(parameter.states[i]->shape().count() == shape.count(),
                 "{}: parameter '{}' has shape {}, but its state {} has {}", rule_->name, parameter.name,
                 shape, rule_->states[i], parameter.states[i]->shape());
  }
}

void Solver::update(const Hooks& hooks) {
  // All at once, so that an error leaves no parameter a step ahead of the others.
  for (const Parameter& parameter : parameters_) check_states(parameter);
  const double decay = std::exchange(next_decay_, std::nullopt).value_or(traits_.fused_decay.value_or(0));
  Arguments arguments;
  const auto gather = [&](Parameter& parameter, Batch& batch) {
    check_states(parameter);
    if (batch.arrays.empty()) arguments = arguments_;
    batch.step_numbers.push_back(++parameter.t);
    // Reading can run kernels, during which another thread may change the parameter or the list.
    const NdArrayPtr data = parameter.variable->data(), gradient = parameter.variable->grad();
    SmallVector<NdArrayPtr, kernels::SolverArrays::max_states> states;
    for (const VariablePtr& state : parameter.states) states.push_back(state->data());
    const float* const gradients = batch.take_gradient(*gradient, *data, !traits_.takes_norms);
    kernels::SolverArrays arrays{data->shape().count(), batch.modify(*data), gradients, {}};
    for (int i = 0; i < states.size(); ++i) arrays.states[i] = batch.modify(*states[i]);
    batch.add(arrays);
  };
  for_all_used(hooks, gather, [&](const Batch& batch) {
    const double rate = std::get<double>(arguments[0]);
    // A solver made with a rate of zero has no first rate to compare with, so any other counts as the full
    // one.
    const double schedule = first_learning_rate_ != 0 ? rate / first_learning_rate_ : rate != 0;
    batch.engine().step(*rule_, arguments,
                        {batch.arrays, batch.step_numbers, decay, schedule, batch.pending.data()});
  });
}

// The methods below write to gradients, so in their batches `weights` is the gradient.

void Solver::weight_decay(double rate, const Hooks& hooks) {
  if (weight_decay_is_fused()) next_decay_ = static_cast<float>(rate);
  if (weight_decay_is_fused() || rate == 0) return;
  const auto gather = [&](Parameter& parameter, Batch& batch) {
    const NdArrayPtr data = parameter.variable->data(), gradient = parameter.variable->grad();
    if (!batch.device && solvers::postpone_decay(*gradient, *data, rate)) return;
    const float* const weights = batch.read(*data);
    batch.add({data->shape().count(), batch.modify(*gradient), weights, {}});
  };
  for_all_used(hooks, gather, [&](const Batch& batch) { batch.engine().add_multiple(batch.arrays, rate); });
}

void Solver::scale_grad(double factor, const Hooks& hooks) {
  const auto gather = [&](Parameter& parameter, Batch& batch) {
    const NdArrayPtr gradient = parameter.variable->grad();
    // Only a finite factor leaves the zeros of a sparse gradient as they are.
    const bool stays_sparse = SparseArray::of(*gradient) && std::isfinite(static_cast<float>(factor));
    if (!batch.device && !stays_sparse && solvers::postpone_scaling(*gradient, factor)) return;
    batch.add_gradient(*gradient, true);
  };
  for_all_used(hooks, gather, [&](const Batch& batch) {
    batch.engine().scale(batch.arrays, std::vector(batch.arrays.size(), factor));
  });
}

void Solver::clip_grad_by_norm(double limit, const Hooks& hooks) {
  if (limit == 0) return;
  NBLA_REQUIRE(limit > 0, "clip_grad_by_norm: clip_norm must be positive, or 0 for no clipping, got {}",
               limit);
  const auto gather = [](Parameter& parameter, Batch& batch) {
    const NdArrayPtr gradient = parameter.variable->grad();
    batch.add_gradient(*gradient, true);
  };
  for_all_used(hooks, gather, [&](const Batch& batch) {
    std::vector<double> factors;
    for (const double sum : batch.engine().sums_of_squares(batch.arrays))
      factors.push_back(std::sqrt(sum) > limit ? limit / std::sqrt(sum) : 1);
    batch.engine().scale(batch.arrays, factors);
  });
}

bool Solver::has_bad_grad(bool infinite, bool nan, const Hooks& hooks) {
  bool found = false;
  const auto gather = [&](Parameter& parameter, Batch& batch) {
    const NdArrayPtr gradient = parameter.variable->grad();
    if (!found) batch.add_gradient(*gradient, false);
  };
  for_all_used(hooks, gather, [&](const Batch& batch) {
    found = found || batch.engine().has_non_finite(batch.arrays, infinite, nan);
  });
  return found;
}

}  // namespace nbla
