#include "exec/schedule.hpp"

#include "exec/node_error.hpp"
#include "schema/control.hpp"

namespace nbla::exec {
namespace {

constexpr int none = Pattern::none;

bool feeds_sink(const CgVariable& variable) {
  for (const Use* use = variable.first_use(); use; use = use->next) {
    if (use->function->op()->as<schema::Sink>()) return true;
  }
  return false;
}

// Whether the program asked to keep a variable, or holds it through an unlinked twin.
bool is_held(const CgFunction& node, int output) {
  const CgVariable* variable = node.live_output(output);
  if (node.output_slot(output)->graph_variables > (variable ? 1 : 0)) return true;
  return variable && (variable->persistent() || feeds_sink(*variable));
}

// Programs read the terms of a loss without asking to keep them, and keeping a number costs next to nothing.
bool keeps_data(const CgFunction& node, int output) {
  return is_held(node, output) ||
         (node.live_output(output) && node.output_slot(output)->shape().count() == 1);
}

bool is_read_only_within(const CgVariable& variable, const Walk& order) {
  for (const Use* use = variable.first_use(); use; use = use->next) {
    if (!order.contains(use->function)) return false;
  }
  return variable.first_use();
}

// Deepest first, as nnabla goes. Ranks date from the last forward pass, so they are raised where they must
// be.
std::vector<CgFunctionPtr> backward_order(const CgVariablePtr& root) {
  Walk order = walk({root}, Follow::gradients);
  std::vector<int> depths(order.nodes.size(), -1);
  const auto depth = [&](const CgFunctionPtr& node) -> int& { return depths[order.seen.find(node.get())]; };
  for (const CgFunctionPtr& node : order.nodes) {
    int deepest = node->rank();
    for (int i = 0; i < node->input_count(); ++i) {
      const CgVariable* x = node->input(i);
      if (x && x->parent() && order.contains(x->parent().get()))
        deepest = std::max(deepest, depth(x->parent()) + 1);
    }
    depth(node) = deepest;
  }
  std::vector<std::pair<int, int>> keys;
  for (const CgFunctionPtr& node : order.nodes) keys.emplace_back(depth(node), keys.size());
  std::ranges::sort(keys, std::greater());
  std::vector<CgFunctionPtr> nodes;
  for (const auto& [rank, position] : keys) nodes.push_back(std::move(order.nodes[position]));
  return nodes;
}

}  // namespace

// A buffer is dropped after its last use if every array that shares it has been released.
class Schedule::Lifetimes {
 public:
  explicit Lifetimes(Schedule& schedule) : schedule_(schedule), buffers_(schedule.pattern_.buffer_count) {}

  void use(Place place, int task) { buffer(place).last_use = task; }
  void keep(Place place) { buffer(place).kept = true; }
  void save(Place place) { buffer(place).saved = true; }
  void release(Place place) {
    if (schedule_.array(place).use_count() > 1 || schedule_.array(place)->is_window()) return;
    buffer(place).place = place;
    ++buffer(place).released;
  }

  void add_drops() {
    Pattern& pattern = schedule_.pattern_;
    std::erase_if(buffers_, [&](const Buffer& b) {
      return b.kept || b.released == 0 || b.released != schedule_.array(b.place)->buffer()->aliases;
    });
    for (const Buffer& b : buffers_) {
      if (b.saved) pattern.saved.push_back(b.place);
    }
    std::erase_if(buffers_, [](const Buffer& b) { return b.saved; });
    // A counting sort by task.
    for (const Buffer& b : buffers_) ++pattern.tasks[b.last_use].end_of_drops;
    int total = 0;
    for (Pattern::Task& task : pattern.tasks) total += std::exchange(task.end_of_drops, total);
    pattern.drops.resize(total);
    for (const Buffer& b : buffers_) pattern.drops[pattern.tasks[b.last_use].end_of_drops++] = b.place;
  }

 private:
  struct Buffer {
    Place place{none};
    int last_use = 0;
    int released = 0;
    bool kept = false, saved = false;
  };
  Buffer& buffer(Place place) { return buffers_[schedule_.buffer_of(place)]; }

  Schedule& schedule_;
  std::vector<Buffer> buffers_;
};

int Schedule::add_buffer(const NdArray& array) {
  pattern_.has_windows |= array.is_window();
  const int number = buffer_numbers_.insert(array.buffer().get());
  pattern_.buffer_count = buffer_numbers_.size();
  return number;
}

int Schedule::add_slot(const VariablePtr& slot) {
  const int number = slot_numbers_.insert(slot.get());
  if (number == slot_count()) {
    slots_.push_back(slot);
    pattern_.buffers.push_back({.data = add_buffer(*slot->data())});
  }
  return number;
}

int Schedule::add_grad_slot(const VariablePtr& slot) {
  const int number = add_slot(slot);
  if (pattern_.buffers[number].grad == none) pattern_.buffers[number].grad = add_buffer(*slot->grad());
  return number;
}

void Schedule::add_task(const CgFunctionPtr& node) {
  nodes_.push_back(node);
  pattern_.tasks.push_back({.setup_number = node->setup_number(),
                            .first_operand = static_cast<int>(pattern_.operands.size()),
                            .is_alias = node->is_alias()});
  for (int i = 0; i < node->input_count(); ++i) {
    const bool is_kept = pattern_.backward && !node->kept_inputs.empty() && node->kept_inputs[i];
    const int slot =
        node->input(i) ? add_slot(is_kept ? node->kept_inputs[i] : node->input(i)->variable()) : none;
    pattern_.operands.push_back({.slot = slot});
  }
  for (int i = 0; i < node->output_count(); ++i) {
    const CgVariable* output = node->live_output(i);
    pattern_.operands.push_back(
        {.slot = add_slot(node->output_slot(i)), .recompute = output && output->recompute()});
  }
}

Flags Schedule::wanted(int task) const {
  Flags flags;
  for (int i = 0; i < node(task).input_count(); ++i) flags.push_back(input(task, i).grad_slot != none);
  return flags;
}

std::span<const Place> Schedule::drops_after(int task) const {
  const int begin = task ? pattern_.tasks[task - 1].end_of_drops : 0;
  return std::span(pattern_.drops).subspan(begin, pattern_.tasks[task].end_of_drops - begin);
}

Schedule Schedule::forward(const Variables& roots, Clearing clearing) {
  Schedule schedule;
  const Walk order = walk(roots);
  for (const CgFunctionPtr& node : order.nodes) {
    blaming_node(*node, [&] { node->refresh(); });
    schedule.add_task(node);
  }
  schedule.keep_overwritten_inputs();
  if (clearing != Clearing::nothing) schedule.drop_forward(roots, order, clearing);
  return schedule;
}

// A program may bind a result to an array that the same pass has read, as in `state.data = next.data`.
void Schedule::keep_overwritten_inputs() {
  std::vector<char> is_written_later(pattern_.buffer_count);
  for (int task = size() - 1; task >= 0; --task) {
    CgFunction& function = node(task);
    const auto written = [&](int operand) -> char& {
      return is_written_later[buffer_of({input(task, operand).slot})];
    };
    const int inputs = function.input_count();
    const Updates updates = function.updates();
    if (!function.is_alias()) {
      for (int i = 0; i < function.output_count(); ++i) written(inputs + i) = true;
    }
    for (int i = 0; i < inputs; ++i) {
      const bool is_kept = function.need_grad() && function.input(i) && written(i) && !function.opaque() &&
                           std::ranges::find(updates, i, &Update::input) == updates.end() &&
                           function.reads(function.wanted_gradients()).has_input(i);
      if (!is_kept && function.kept_inputs.empty()) continue;
      function.kept_inputs.resize(inputs);
      VariablePtr& kept = function.kept_inputs[i];
      if (!is_kept) {
        kept = nullptr;
        continue;
      }
      if (!kept || kept->shape() != function.input(i)->shape())
        kept = std::make_shared<Variable>(std::make_shared<NdArray>(function.input(i)->shape()));
      pattern_.operands[pattern_.tasks[task].first_operand + i].is_kept = true;
      add_slot(kept);
    }
    for (const Update update : updates) {
      if (function.input(update.input)) written(update.input) = true;
    }
  }
}

void Schedule::drop_forward(const Variables& roots, const Walk& order, Clearing clearing) {
  Lifetimes lifetimes(*this);
  for (const CgVariablePtr& root : roots) {
    if (const int slot = number_of(*root->variable()); slot != none) lifetimes.keep({slot});
  }
  for (int task = 0; task < size(); ++task) {
    const CgFunction& function = node(task);
    const Reads saved = clearing == Clearing::all ? Reads{} : function.reads(function.wanted_gradients());
    for (int i = 0; i < function.input_count(); ++i) {
      if (!function.input(i)) continue;
      lifetimes.use({input(task, i).slot}, task);
      if (saved.has_input(i)) lifetimes.save({input(task, i).slot});
    }
    for (int i = 0; i < function.output_count(); ++i) {
      const Place place{output(task, i).slot};
      const CgVariable* variable = function.live_output(i);
      lifetimes.use(place, task);
      if (saved.has_output(i)) lifetimes.save(place);
      if (keeps_data(function, i)) continue;
      if (!variable || is_read_only_within(*variable, order)) lifetimes.release(place);
    }
  }
  lifetimes.add_drops();
}

Schedule Schedule::backward(const CgVariablePtr& root, const VariablePtr& seed, bool clear) {
  Schedule schedule;
  schedule.pattern_.backward = true;
  PointerIndex reached;  // the intermediates whose gradient has been started
  for (const CgFunctionPtr& node : backward_order(root)) {
    const Flags wanted = node->wanted_gradients();
    if (!wanted.contains(true)) continue;
    schedule.add_task(node);
    Pattern::SlotUse* const inputs =
        &schedule.pattern_.operands[schedule.pattern_.tasks.back().first_operand];
    Pattern::SlotUse* const outputs = inputs + node->input_count();
    for (int i = 0; i < node->output_count(); ++i) {
      const CgVariable* y = node->live_output(i);
      if (y == root.get())
        outputs[i].grad_slot = schedule.add_grad_slot(seed);
      else if (y && reached.find(y) != PointerIndex::absent)
        outputs[i].grad_slot = schedule.add_grad_slot(y->variable());
    }
    const schema::Sink* sink = node->op()->as<schema::Sink>();
    for (int i = 0; i < node->input_count(); ++i) {
      if (!wanted[i]) continue;
      const CgVariable& x = *node->input(i);
      inputs[i].grad_slot = schedule.add_grad_slot(x.variable());
      inputs[i].overwrites = x.parent() && reached.insert_new(&x) && !(sink && !sink->one_input_grad);
    }
  }
  if (clear) schedule.drop_backward(*root);
  return schedule;
}

Schedule Schedule::backward_alone(const CgFunctionPtr& node, const Flags& accumulate) {
  NBLA_REQUIRE(accumulate.size() >= node->visible_inputs(), "backward: accum must have {} entries, got {}",
               node->visible_inputs(), accumulate.size());
  Schedule schedule;
  schedule.pattern_.backward = true;
  const Flags wanted = node->wanted_gradients();
  if (!wanted.contains(true)) return schedule;
  schedule.add_task(node);
  std::vector<Pattern::SlotUse>& operands = schedule.pattern_.operands;
  for (int i = 0; i < node->input_count(); ++i) {
    if (!wanted[i]) continue;
    operands[i].grad_slot = schedule.add_grad_slot(node->input(i)->variable());
    operands[i].overwrites = !accumulate[i];
  }
  for (int i = 0; i < node->visible_outputs(); ++i) {
    operands[node->input_count() + i].grad_slot = schedule.add_grad_slot(node->output_slot(i));
  }
  return schedule;
}

void Schedule::drop_backward(const CgVariable& root) {
  Lifetimes lifetimes(*this);
  for (int task = 0; task < size(); ++task) {
    const CgFunction& function = node(task);
    for (int i = 0; i < function.input_count() + function.output_count(); ++i) {
      const Pattern::SlotUse& operand = input(task, i);
      if (operand.slot != none) lifetimes.use({operand.slot}, task);
      if (operand.grad_slot != none) lifetimes.use({operand.grad_slot, true}, task);
    }
    for (int i = 0; i < function.output_count(); ++i) {
      if (function.live_output(i) == &root || is_held(function, i)) continue;
      if (!keeps_data(function, i)) lifetimes.release({output(task, i).slot});
      if (output(task, i).grad_slot != none) lifetimes.release({output(task, i).grad_slot, true});
    }
  }
  lifetimes.add_drops();
}

}  // namespace nbla::exec
