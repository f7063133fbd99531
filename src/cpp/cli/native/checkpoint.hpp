// What a training run has done so far, and the files that hold it. They are those of `nbla train`, so either
// command resumes the other's run.
#pragma once

#include <filesystem>
#include <map>

#include "utils/data/iterator.hpp"
#include "utils/files/model.hpp"

namespace nbla::native {

namespace fs = std::filesystem;

struct RunState {
  uint32_t seed = 0;
  int64_t epoch = 0;  // how many have ended
  int64_t iteration = 0;
  int64_t draws = 0;  // how far the stream of the random functions has advanced
  utils::Named<utils::DataIterator::State> iterators = {};
  std::optional<double> best_error = {};
  std::map<int64_t, utils::Named<double>> history = {};  // the cost and the monitors' values, by epoch
  int64_t ranks = 1;                                     // how many processes shared the data
  // The `param_checksum` that the run started with, or 0 for none. Older checkpoints do not say.
  std::optional<uint32_t> param = {};
};

// The CRC-32 of the --param file, unless it lies in `folder`, where the run may replace it.
std::optional<uint32_t> param_checksum(const std::optional<std::string>& param, const fs::path& folder);

// Oldest first.
std::vector<fs::path> checkpoints(const fs::path& folder);

// Moves an earlier run's checkpoints to a new folder, with copies of its results and of those in `keep`.
void set_aside(const fs::path& folder, const utils::Names& keep);

// Raises unless the checkpoint at `path` was written for `message`, and for `seed` and `param` if given.
void require_same_run(const fs::path& path, const utils::ModelContent& checkpoint,
                      const proto::NNablaProtoBuf& message, std::optional<uint32_t> seed,
                      std::optional<uint32_t> param, const RunState& state);

// Writes a checkpoint and only then removes the others, except those in `keep`.
void save_checkpoint(const fs::path& folder, utils::ModelContent model, const RunState& state,
                     const utils::Names& keep);

// One that nnabla or several processes wrote has only a part of a state, and the last two arguments stand in.
RunState state_of(const fs::path& path, const utils::ModelContent& checkpoint, uint32_t seed,
                  int64_t iterations_per_epoch);

void write_report(const fs::path& folder, const RunState& state);

}  // namespace nbla::native
