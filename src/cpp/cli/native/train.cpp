// train: run a model file's optimizers, with monitors and checkpoints.
#include <chrono>
#include <cmath>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <set>

#include "cli/native/checkpoint.hpp"
#include "cli/native/commands.hpp"
#include "cli/native/config.hpp"
#include "exec/plan/planner.hpp"
#include "utils/sections/training.hpp"

namespace nbla::native {
namespace {

using namespace utils;

constexpr Flag train_flags[] = {
    config_flag,
    param_flag,
    {'o', "outdir", "FOLDER", "the folder for the results; made if missing"},
    {'r', "resume", nullptr, "go on from the checkpoint in the output folder"},
    {'C', "context", "DEVICE", "cpu or cudnn[:DEVICE], in place of the model's own context"},
    {0, "seed", "NUMBER", "for initial weights, shuffling and random functions"},
    {'O', "enable-ooc", nullptr, "ignored"},
    {'m', "ooc-gpu-memory-size", "SIZE", "ignored"},
    {'w', "ooc-window-length", "SIZE", "ignored"},
};

// As in nnabla: monitors run after each of the first epochs and then at intervals, and one of them by its
// name decides which weights are the best.
constexpr int64_t early_epochs = 5, default_monitor_interval = 10;
constexpr const char* deciding_monitor = "valid_error";
// Epochs that are shorter than this many saves share a checkpoint.
constexpr double work_per_save = 10;

double seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

class TrainingRun {
 public:
  TrainingRun(Project& project, RunState state, const fs::path& folder, Names inputs)
      : project_(project),
        config_(project.message().training_config()),
        state_(std::move(state)),
        folder_(folder),
        inputs_(std::move(inputs)) {
    std::vector<const proto::Optimizer*> sections;
    for (const proto::Optimizer& section : project.message().optimizer()) sections.push_back(&section);
    std::ranges::stable_sort(sections, {}, &proto::Optimizer::order);
    for (const proto::Optimizer* section : sections)
      optimizers_.emplace_back(project, *section, random_, datasets_).results();
    for (const proto::Monitor& section : project.message().monitor())
      monitors_.emplace_back(project, section, random_, datasets_).results();
    datasets_.set_state(state_.iterators);
    core::shared_random_stream() = core::RandomStream(state_.seed, state_.draws);
  }

  void train() {
    const int64_t first_epoch = state_.epoch, epochs = config_.max_epoch();
    const double started = seconds();
    // A checkpoint that this run started from is still in the folder, and must not be the latest one.
    if (first_epoch == 0 && !checkpoints(folder_).empty()) save_progress();
    while (config_.iter_per_epoch() && state_.epoch < epochs) {
      const double cost = train_epoch();
      const Named<double> values = monitor();
      Named<double>& record = state_.history[state_.epoch - 1] = {};
      record["cost"] = cost;
      record.update(values);
      if (const double* error = values.find(deciding_monitor)) keep_if_best(*error);
      save_if_due();
      const double elapsed = seconds() - started;
      announce(cost, values, elapsed, elapsed * (epochs - first_epoch) / (state_.epoch - first_epoch));
    }
    std::ofstream(folder_ / "progress.txt").close();
    if (!config_.save_best() || !state_.best_error || !fs::exists(result_path())) save_result();
    std::cout << "Training completed: " << result_path().string() << '\n';
  }

 private:
  fs::path result_path() const { return folder_ / "results.nnp"; }
  void save_result() { project_.snapshot().save(result_path()); }

  // Gives the mean cost of an iteration.
  double train_epoch() {
    // Generator variables start afresh in each epoch, and so need no saved state.
    const uint32_t key[] = {state_.seed, uint32_t(state_.epoch)};
    *random_ = core::NumpyRandom(key);
    for (const Optimization& optimizer : optimizers_) optimizer.graph()->set_epoch(state_.epoch);
    double total = 0;
    int64_t steps = 0;
    for (int64_t i = 0; i < config_.iter_per_epoch(); ++i, ++state_.iteration) {
      Drawn drawn;
      bool any_ran = false;
      for (Optimization& optimizer : optimizers_) {
        if (!optimizer.is_active(state_.iteration)) continue;
        total += optimizer.step(state_.iteration, drawn);
        any_ran = true;
      }
      NBLA_REQUIRE(
          !std::isnan(total),
          "the cost became NaN at iteration {}, in epoch {}; check the data, or lower the learning rate",
          state_.iteration + 1, state_.epoch + 1);
      steps += any_ran;
      show_progress((state_.epoch + (i + 1.0) / config_.iter_per_epoch()) / config_.max_epoch());
    }
    ++state_.epoch;
    return total / std::max<int64_t>(steps, 1);
  }

  Named<double> monitor() {
    const int64_t interval =
        config_.monitor_interval() ? config_.monitor_interval() : default_monitor_interval;
    if (state_.epoch > early_epochs && state_.epoch % interval && state_.epoch < config_.max_epoch())
      return {};
    const core::RandomKey position = core::shared_random_stream().upcoming();
    Named<double> values;
    for (Monitoring& monitor : monitors_) values[monitor.name()] = monitor.measure();
    // Training draws the same, however often it is watched.
    core::shared_random_stream() = core::RandomStream(position.seed, position.draw);
    return values;
  }

  void keep_if_best(double error) {
    if (!config_.save_best() || !(error < INFINITY && error <= state_.best_error.value_or(INFINITY))) return;
    save_result();
    state_.best_error = error;
  }

  void save_if_due() {
    const double now = seconds();
    if (now < next_save_ && state_.epoch < config_.max_epoch()) return;
    write_report(folder_, state_);
    // Gradients that wait for their update are not saved, so no run could resume here.
    if (std::ranges::any_of(optimizers_, &Optimization::is_accumulating)) return;
    save_progress();
    next_save_ = now + work_per_save * (seconds() - now);
  }

  void save_progress() {
    state_.draws = core::shared_random_stream().upcoming().draw;
    state_.iterators = datasets_.state();
    ModelContent model = project_.snapshot();
    for (const Optimization& optimizer : optimizers_)
      model.states[optimizer.name()] = stored_states(optimizer.solver());
    save_checkpoint(folder_, std::move(model), state_, inputs_);
  }

  void show_progress(double fraction) {
    if (seconds() < next_progress_) return;
    next_progress_ = seconds() + 1;
    std::ofstream(folder_ / "progress.txt")
        << "Training (" << std::fixed << std::setprecision(2) << 100 * fraction << "%)";
  }

  void announce(double cost, const Named<double>& values, double elapsed, double expected) const {
    std::cout << "epoch " << state_.epoch << " of " << config_.max_epoch() << std::fixed
              << std::setprecision(6) << " cost=" << cost << "  ";
    for (const char* gap = "{"; const auto& [name, value] : values)
      std::cout << std::exchange(gap, ", ") << name << '=' << value;
    std::cout << (values.empty() ? "" : "} ") << std::setprecision(1) << "time=(" << elapsed << "s /"
              << expected << "s)" << std::endl;
  }

  Project& project_;
  const proto::TrainingConfig& config_;
  RunState state_;
  fs::path folder_;
  Names inputs_;  // the files that the run started from, which it must not remove
  RandomPtr random_ = std::make_shared<core::NumpyRandom>(0);
  Datasets datasets_;
  std::vector<Optimization> optimizers_;
  std::vector<Monitoring> monitors_;
  double next_save_ = 0, next_progress_ = 0;
};

// As in nnabla, a run starts from the initializers. What has none keeps its values, rather than zeros.
void forget_stored_weights(ModelContent& model, const std::string& config) {
  std::set<std::string> fresh;
  for (const proto::Network& network : model.message.network()) {
    for (const proto::Variable& variable : network.variable()) {
      if (!variable.initializer().type().empty()) fresh.insert(variable.name());
    }
  }
  StoredParameters kept;
  for (const auto& [name, parameter] : model.parameters) {
    if (!fresh.contains(name)) kept[name] = parameter;
  }
  if (kept.size() == model.parameters.size()) return;
  std::cout << "Starting from the initializers; to start from the weights in " << config
            << ", pass it as --param too\n";
  model.parameters = std::move(kept);
  model.states = {};
}

Names input_files(const Flags& flags) {
  const std::string config = flags.required("config");
  return {config, flags.text("param").value_or(config)};
}

// Decides what the run starts from, and puts those parameters and solver states into `model`.
RunState starting_point(ModelContent& model, const Flags& flags, const fs::path& folder, uint32_t seed) {
  const std::vector<fs::path> found = flags.has("resume") ? checkpoints(folder) : std::vector<fs::path>();
  const std::optional<uint32_t> param = param_checksum(flags.text("param"), folder);
  if (found.empty()) {
    if (!flags.has("param")) forget_stored_weights(model, flags.required("config"));
    if (flags.has("resume"))
      std::cout << "There is no checkpoint in " << folder.string()
                << ", so training starts from the beginning\n";
    set_aside(folder, input_files(flags));
    return {.seed = seed, .param = param.value_or(0)};
  }
  const ModelContent saved = ModelContent::from_file(found.back());
  const RunState state =
      state_of(found.back(), saved, seed, model.message.training_config().iter_per_epoch());
  require_same_run(found.back(), saved, model.message, flags.has("seed") ? std::optional(seed) : std::nullopt,
                   param, state);
  model.parameters.update(saved.parameters);
  model.states = saved.states;
  std::cout << "Resuming from " << found.back().string() << '\n';
  return state;
}

void train(const Flags& flags) {
  const std::string path = flags.required("config");
  const fs::path folder = flags.required("outdir");
  const int64_t seed = flags.integer("seed").value_or(0);
  NBLA_REQUIRE(seed >= 0 && seed <= UINT32_MAX, "--seed must be between 0 and 2**32 - 1, got {}", seed);
  for (const char* name :
       {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    const char* const ranks = std::getenv(name);
    NBLA_REQUIRE(!ranks || std::atoi(ranks) <= 1,
                 "it runs in one process; under mpirun or srun, use nbla train");
  }
  // The interpreter's last bits differ from a plan's, so a resumed run must not begin with it.
  exec::plan::Mode& mode = exec::plan::settings().mode;
  if (mode == exec::plan::Mode::automatic) mode = exec::plan::Mode::always;
  ModelContent model = read_config(flags);
  NBLA_REQUIRE(!model.message.optimizer().empty(), "'{}' has no optimizer", path);
  const proto::TrainingConfig& config = model.message.training_config();
  NBLA_REQUIRE(std::min({config.max_epoch(), config.iter_per_epoch(), config.monitor_interval()}) >= 0,
               "the training_config of '{}' has a negative count", path);
  NBLA_REQUIRE(!fs::is_regular_file(folder), "'{}' is a file, but the results need a folder",
               folder.string());
  fs::create_directories(folder);
  const RunState state = starting_point(model, flags, folder, seed);
  if (!config.max_epoch() || !config.iter_per_epoch())
    std::cout << "The training_config has no max_epoch or no iter_per_epoch, so the weights are saved as "
                 "they are\n";
  Project project = activate(std::move(model), flags, state.seed);
  TrainingRun(project, state, folder, input_files(flags)).train();
}

}  // namespace

const Command train_command{"train", "Train the optimizers of a model file.", nullptr, train_flags, train};

}  // namespace nbla::native
