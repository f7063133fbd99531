// A program that builds a new graph for each batch runs every graph once, but the same few forms again and
// again. Their plans are kept here, under all that decides what a schedule computes.
#pragma once

#include <map>

#include <atomic>

#include "exec/plan/plan.hpp"

namespace nbla::exec::plan {

// The two passes are planned apart once the values between them have been asked for so often in a row.
constexpr int most_misses = 2;

// The trained leaf that stands for the schedule's model, if any.
VariablePtr last_parameter(const Schedule& schedule);

// What decides when the forms of a model's graphs are planned.
struct GraphCounts {
  int64_t graphs = 0;
  std::map<size_t, int> calls_to_wait = {};  // by the hash of a form; 0 for one that has a plan
};
GraphCounts graph_counts(const VariablePtr& parameter);
// Drops the model's plans.
void set_graph_counts(const VariablePtr& parameter, GraphCounts counts);

// The plans for the graphs over one set of parameters. Threads may share it.
class RebuiltGraphs;

// Counts the first call of a graph. Null unless the program keeps building graphs over these parameters, or
// the graph is to be planned `at_once`.
std::shared_ptr<RebuiltGraphs> count_new_graph(const Schedule& schedule, bool at_once);

struct BorrowedPlan {
  std::shared_ptr<Plan> plan;                // the graph's own copy; null if it is to do without
  std::shared_ptr<std::atomic<int>> misses;  // of all the graphs of its form
};

// Either schedule may be null, as for `compile`. A form is planned when it comes for the second time, or
// `at_once`. Its plan takes no weight as steady, so that it holds no packed copy that would outlive the
// model.
BorrowedPlan borrow_plan(RebuiltGraphs& graphs, const Schedule* forward, const Schedule* backward,
                         const Options& options, bool at_once);

}  // namespace nbla::exec::plan
