// A plan as data, for people to read.
#pragma once

#include "core/threads/task_recorder.hpp"
#include "exec/plan/planner.hpp"

namespace nbla::exec::plan {

struct CallReport {
  bool backward;
  bool repeated;
  std::string owner;
  std::vector<std::string> parts;  // the ops that were fused into it
  std::vector<std::string> algorithms;
  std::vector<int64_t> shape;  // of its largest result
  double seconds, flops;
  std::string precision;
  CgFunctionPtr node = nullptr;  // that `owner` names, if any
};

struct BlockReport {
  int64_t offset, bytes;
  int first, last;
};

struct CallRecordings {
  int64_t bytes;                // of its operands and results
  std::vector<TaskTimes> runs;  // one for each of the recorded thread counts
};

struct Report {
  std::vector<CallReport> calls;
  std::vector<BlockReport> blocks;  // of the arena
  int64_t arena_bytes = 0;
  int64_t separate_bytes = 0;  // results and gradients, which variables take over
  std::vector<CallRecordings> recordings = {};
};

// Plans `root`. If `timed`, runs the plan on the present values, which it leaves as they are. Raises if the
// graph cannot be planned. It runs once more for each of `recorded_threads`, cut for so many threads.
Report report(const CgVariablePtr& root, Clearing clearing, bool timed,
              const std::vector<int>& recorded_threads);

}  // namespace nbla::exec::plan
