#include "runtime/session.hpp"

#include <cmath>

#include "core/copy.hpp"
#include "core/loop_nest.hpp"
#include "core/random_stream.hpp"
#include "exec/eager.hpp"
#include "ops/base/wide.hpp"
#include "runtime/lowering.hpp"

namespace nbla::model {
namespace {

namespace plan = exec::plan;

// The plans that were used last are kept: at least so many, and more while they are within both limits.
constexpr size_t least_instances = 8, most_instances = 512;
// A deep model has large plans, and memory enough not to notice them.
int64_t most_instance_bytes(int64_t weight_bytes) { return std::max<int64_t>(16 << 20, weight_bytes / 8); }

// An integer input must get its values as they are: a wrapped or truncated one would be a silent misread.
void require_exact(const View& values, const Port& port) {
  if (values.dtype == port.dtype || is_floating(port.dtype) || values.shape.count() == 0) return;
  const auto [least, most] = visit_dtype(port.dtype, []<class T>(T) -> std::pair<long double, long double> {
    if constexpr (std::is_integral_v<T>)
      return {std::numeric_limits<T>::min(), std::numeric_limits<T>::max()};
    return {};
  });
  const Layout* const layouts[] = {&values};
  const LoopNest nest(values.shape, values.order(), layouts, 1);
  visit_dtype(values.dtype, [&]<class T>(T) {
    int64_t offset = 0;
    LoopNest::Cursor cursor(nest, 0, &offset);
    for (int64_t left = nest.count(); left > 0; --left, cursor.advance()) {
      const auto value = convert<long double>(values.data<T>()[offset]);
      if (value >= least && value <= most && value == std::trunc(value)) continue;
      fail(Exception::Kind::value, "the input '{}' takes {}, which cannot hold the value {}", port.name,
           port.dtype, static_cast<double>(value));
    }
  });
}

Values apply_now(const OpPtr& op, const Values& inputs) {
  ValueShapedOp::Tensors tensors;
  for (int i = 0; i < inputs.size(); ++i) {
    const Role role = moves_input(*op, i) ? Role::any : op->info().input(i).role;
    const DType dtype = role == Role::any     ? inputs[i].dtype()
                        : role == Role::index ? DType::int64
                                              : DType::float32;
    tensors.push_back(inputs[i] ? exec::to_tensor(inputs[i]).as(dtype).contiguous() : Tensor());
  }
  Values outputs;
  for (Tensor& result : static_cast<const ValueShapedOp&>(*op).compute(tensors))
    outputs.push_back(exec::to_value(std::move(result)));
  return outputs;
}

bool lies_in(const void* address, std::span<const Tensor> tensors) {
  return std::ranges::any_of(tensors, [&](const Tensor& tensor) {
    const uintptr_t offset = reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(tensor.base);
    return tensor && offset < tensor.storage.bytes();
  });
}

}  // namespace

// The model at one set of sizes.
class Session::Instance {
 public:
  Instance(const CompiledModel& model, const Sizes& own_sizes, Lowering&& lowered)
      : sizes(own_sizes),
        plan(std::move(lowered.program), static_cast<int>(model.graph().inputs.size() + lowered.seeds.size()),
             {.isa = isa},
             {[&](int slot, plan::Fingerprint& key) { lowered.weights[slot].identify(model, key); },
              [&](int slot) { return lowered.weights[slot].values(model); }}),
        model_(model),
        seeds_(std::move(lowered.seeds)),
        keys_(seeds_.size()),
        handed_over_(std::move(lowered.handed_over)) {
    if (lowered.has_late_nodes) unfinished_ = std::move(lowered.binding);
  }

  // An op with a seed draws what it would in a graph of variables.
  void draw_keys(uint64_t run) {
    for (int i = 0; i < std::ssize(seeds_); ++i) {
      keys_[i] =
          seeds_[i] == -1 ? shared_random_stream().next() : RandomKey{static_cast<uint64_t>(seeds_[i]), run};
      plan.set_input(static_cast<int>(model_.graph().inputs.size()) + i, &keys_[i]);
    }
  }

  bool has_late_nodes() const { return unfinished_.has_value(); }

  // Gives the model's results, from those of the plan.
  std::vector<Tensor> run_late_nodes(std::span<const Tensor> planned) const {
    Binding binding = *unfinished_;
    exec::EagerBuilder eager;
    const Builder::Scope scope(eager);
    for (int i = 0; i < std::ssize(handed_over_); ++i)
      binding.replace(handed_over_[i], exec::to_value(planned[i]));
    const auto constant = [&](const OpInfo& op, const Arguments& arguments) {
      return exec::to_value(ConstantSource{&op, arguments}.values(model_));
    };
    try {
      binding.run_late_nodes(constant, [](const OpPtr& op, const Values& in) { return apply_now(op, in); });
    } catch (const FailedGuard& guard) {
      fail(Exception::Kind::value, "the model cannot take these values: {}",
           binding.variant().reasons[guard.reason]);
    }
    std::vector<Tensor> results;
    for (const Operand result : binding.variant().results)
      results.push_back(exec::to_tensor(binding.value_of(result)).contiguous());
    return results;
  }

  const Sizes sizes;
  const Isa isa = active_isa();
  plan::FrozenPlan plan;
  int64_t bytes = 0;  // that keeping it costs

 private:
  const CompiledModel& model_;
  const std::vector<int64_t> seeds_;
  std::vector<RandomKey> keys_;
  const std::vector<Operand> handed_over_;
  std::optional<Binding> unfinished_;  // if there are late nodes
};

Session::Session(std::shared_ptr<const CompiledModel> model) : model_(std::move(model)) {}
Session::Session(const std::string& path, const std::string& name)
    : Session(std::make_shared<CompiledModel>(ModelFile(path, name))) {}
Session::Session(const char* bytes, size_t size)
    : Session(std::make_shared<CompiledModel>(ModelFile(std::string_view(bytes, size)))) {}
Session::~Session() = default;

Session::Instance* Session::find_instance(const Sizes& sizes) {
  const auto found = std::ranges::find_if(instances_, [&, isa = active_isa()](const auto& instance) {
    return instance->sizes == sizes && instance->isa == isa;
  });
  if (found == instances_.end()) return nullptr;
  instances_.splice(instances_.begin(), instances_, found);
  return instances_.front().get();
}

Session::Instance& Session::add_instance(std::unique_ptr<Instance> instance) {
  // The first plan's weights are the model's. Those that a later one adds are there for its sizes.
  const plan::FrozenPlan::Usage& usage = instance->plan.usage();
  instance->bytes = usage.plan + (instances_.empty() ? 0 : usage.new_weights);
  instance_bytes_ += instance->bytes;
  instances_.push_front(std::move(instance));
  while (instances_.size() > most_instances ||
         (instances_.size() > least_instances && instance_bytes_ > most_instance_bytes(usage.weights))) {
    instance_bytes_ -= instances_.back()->bytes;
    instances_.pop_back();
  }
  // Packing has filled the allocator's cache with blocks that no run will want.
  if (usage.new_weights > usage.weights / 2) clear_memory_cache();
  return *instances_.front();
}

Session::Instance& Session::instance_for(const Sizes& sizes) {
  if (Instance* known = find_instance(sizes)) return *known;
  std::optional<Lowering> lowered;
  bind_some_variant(graph(), sizes,
                    [&](const Variant& variant) { lowered.emplace(graph(), variant, sizes); });
  return add_instance(std::make_unique<Instance>(*model_, sizes, std::move(*lowered)));
}

// Also sets `sizes_`.
bool Session::fits(std::span<const View> inputs) { return graph().try_to_find_sizes(inputs, sizes_); }

bool Session::has_plan_for(std::span<const View> inputs) { return fits(inputs) && find_instance(sizes_); }

bool Session::try_to_plan(std::span<const View> inputs) {
  if (!fits(inputs)) return false;
  try {
    instance_for(sizes_);
    return true;
  } catch (const Exception& error) {
    if (error.kind() != Exception::Kind::value) throw;
    return false;
  }
}

Session::Memory Session::memory_for(const Sizes& sizes) {
  const plan::FrozenPlan::Usage& usage = instance_for(sizes).plan.usage();
  return {usage.weights, usage.working};
}

// An input is read where it is, unless it must be converted or this run would overwrite it.
const void* Session::elements_of_input(int index, const View& given) {
  const DType dtype = graph().inputs[index].dtype;
  const bool is_aligned = reinterpret_cast<uintptr_t>(given.bytes()) % size_of(given.dtype) == 0;
  if (given.dtype == dtype && given.is_contiguous() && is_aligned && given.bytes() &&
      !lies_in(given.bytes(), memory_.results) && !lies_in(given.bytes(), late_results_)) {
    return given.bytes();
  }
  Storage& room = input_copies_[index];
  plan::reserve(room, given.shape.count() * size_of(dtype));
  copy(given, View(Layout::dense(given.shape), dtype, room.memory()));
  return room.memory();
}

const std::vector<View>& Session::run(std::span<const View> inputs) {
  graph().find_sizes(inputs, sizes_);
  Instance& instance = instance_for(sizes_);
  for (int i = 0; i < std::ssize(inputs); ++i) {
    require_exact(inputs[i], graph().inputs[i]);
    if (instance.plan.reads_input(i)) instance.plan.set_input(i, elements_of_input(i, inputs[i]));
  }
  instance.draw_keys(runs_++);
  late_results_.clear();
  instance.plan.run(memory_);
  if (instance.has_late_nodes()) late_results_ = instance.run_late_nodes(memory_.results);
  for (size_t i = 0; i < results_.size(); ++i) {
    const Port& port = graph().outputs[i];
    const View& result = results_[i] = (instance.has_late_nodes() ? late_results_ : memory_.results)[i];
    NBLA_REQUIRE(result.dtype == port.dtype && port.fits(result.shape, instance.sizes),
                 "the output '{}' should be {}, but came out as {} {}", port.name, graph().describe(port),
                 result.dtype, result.shape);
  }
  return results_;
}

std::vector<Tensor> Session::take_results() {
  std::vector<Tensor> results = std::move(late_results_.empty() ? memory_.results : late_results_);
  memory_ = {};
  late_results_.clear();
  std::ranges::fill(input_copies_, Storage());
  for (Tensor& result : results) {
    if (result.storage.shared()) result = result.copy(iota(result.shape.ndim()), result.dtype);
  }
  return results;
}

}  // namespace nbla::model
