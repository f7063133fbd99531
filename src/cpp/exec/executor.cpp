#include "exec/executor.hpp"

#include "core/guarded.hpp"
#include "exec/plan/owners.hpp"
#include "exec/plan/planned_head.hpp"
#include "schema/control.hpp"
#include "schema/convolution_variants.hpp"
#include "schema/extremes.hpp"
#include "schema/gather.hpp"
#include "schema/sorting.hpp"

namespace nbla::exec {
namespace {

core::Guarded<Settings>& process_settings() {
  static core::Guarded<Settings> instance(Settings{.context = std::make_shared<Context>()});
  return instance;
}

// nnabla gives the results of these functions new memory in each forward pass, so programs keep their `.d`
// without a copy: the actions in a replay buffer, say.
bool result_gets_new_memory(const CgFunction& node) {
  const ops::Op& op = *node.op();
  if (const auto* max = op.as<schema::Max>()) return max->only_index;
  if (const auto* min = op.as<schema::Min>()) return min->only_index;
  if (const auto* top = op.as<schema::TopKData>()) return !top->reduce;
  if (op.as<schema::ScatterNd>()) return node.input_count() < 3 || !node.input(2);  // without `out`
  return op.as<schema::OneHot>() || op.as<schema::DepthwiseDeconvolution>();
}

// Moves such a result away from its views. It keeps its values, since an input may share its array.
void detach_old_views(const CgFunction& node) {
  const NdArray& result = *node.output_slot(0)->data();
  SyncedArray& buffer = *result.buffer();
  if (!buffer.exposed() || result.is_window() || !result_gets_new_memory(node)) return;
  buffer.borrow(result.read().stable());
}

}  // namespace

HostSettings& host_settings() {
  static HostSettings instance;
  return instance;
}

Settings api_settings() {
  if (Settings settings; host_settings().get && host_settings().get(settings)) return settings;
  return process_settings();
}

void set_api_settings(const Settings& settings) {
  if (!host_settings().set || !host_settings().set(settings)) process_settings() = settings;
}

void forward_alone(CgFunction& node, bool repeat) {
  if (!repeat) node.draw();
  node.forward_began = now();
  interpret_forward(node, repeat);
  node.forward_ended = now();
}

void backward_alone(const CgFunctionPtr& node, const Flags& accumulate) {
  const Schedule schedule = Schedule::backward_alone(node, accumulate);
  restore_cleared(schedule);
  interpret(schedule, {});
}

Variables call(OpPtr op, const Variables& inputs, NodeOptions options, const Settings& settings,
               bool imperative) {
  if (!options.context) options.context = settings.context;
  options.recompute = settings.recompute;
  const Variables outputs = CgFunction::connect(std::move(op), inputs, options);
  if (!imperative && !settings.auto_forward) return outputs;
  forward_alone(*outputs[0]->parent());
  if (!imperative && !settings.no_grad) return outputs;
  for (const CgVariablePtr& output : outputs) {
    output->clear_parent();
    output->set_need_grad(false);
  }
  return outputs;
}

void release_result(const CgVariablePtr& result) {
  // Smaller values are not worth the look, and an op of the host's would have to be asked.
  constexpr int64_t least_elements = 4096;
  const NdArrayPtr& data = result->variable()->data();
  const CgFunctionPtr& parent = result->parent();
  if (data->shape().count() < least_elements || !parent || parent->opaque() || result->persistent() ||
      result->variable()->graph_variables > 1 || data.use_count() > 1 || data->buffer()->aliases > 1 ||
      parent->reads(parent->wanted_gradients()).has_output(result->output_index())) {
    return;
  }
  int64_t owners = 1;
  for (const Use* use = result->first_use(); use; use = use->next, ++owners) {
    const CgFunction& reader = *use->function;
    if (reader.opaque() || reader.op()->as<schema::Sink>()) return;
    const Reads reads = reader.reads(reader.wanted_gradients());
    for (int i = 0; i < reader.input_count(); ++i) {
      if (reader.input(i) == result.get() && reads.has_input(i)) return;
    }
  }
  if (result.use_count() == owners) data->clear();
}

void forward(const Variables& roots, Clearing clearing, const Hooks& hooks) {
  plan::prefetch_forward(roots);
  const Schedule schedule = Schedule::forward(roots, clearing);
  for (int task = 0; task < schedule.size(); ++task) detach_old_views(schedule.node(task));
  plan::Pass planned = hooks ? plan::Pass() : plan::plan_forward(roots, clearing, schedule);
  if (!planned && !hooks) planned = plan::plan_head(roots, clearing, schedule);
  for (int task = 0; task < schedule.size(); ++task) schedule.node(task).draw();
  const Moment began = now();
  planned ? plan::blaming_owners(schedule, [&] { planned(); }) : interpret(schedule, hooks);
  const Moment ended = now();
  for (int task = 0; task < schedule.size(); ++task) {
    schedule.node(task).forward_began = began;
    schedule.node(task).forward_ended = ended;
  }
}

void backward(const CgVariablePtr& root, NdArrayPtr seed, bool clear_buffer, const Hooks& hooks) {
  NBLA_REQUIRE(root->parent(), "backward: the variable is not the output of a function");
  NBLA_REQUIRE(!seed || seed->shape() == root->shape(),
               "backward: grad must have the variable's shape {}, got {}", root->shape(), seed->shape());
  const auto holder = std::make_shared<Variable>(root->shape());
  holder->set_grad(seed ? std::move(seed) : root->variable()->grad());
  const Schedule schedule = Schedule::backward(root, holder, clear_buffer);
  for (int task = 0; task < schedule.size(); ++task) check_shapes(schedule, task);
  restore_cleared(schedule);
  const plan::Pass planned =
      hooks ? plan::Pass() : plan::plan_backward(root, clear_buffer, schedule, hooks.watch);
  planned ? plan::blaming_owners(schedule, [&] { planned(); }) : interpret(schedule, hooks);
}

Variables grad(const Variables& outputs, const Variables& seeds, const Variables& inputs,
               const CustomRule& custom_rule, const Settings& settings) {
  const Connect connect = [&](const OpPtr& op, const Variables& operands) {
    return call(op, operands, {.context = nullptr, .derived = true}, settings);
  };
  return gradient(outputs, seeds, inputs, connect, custom_rule);
}

}  // namespace nbla::exec
