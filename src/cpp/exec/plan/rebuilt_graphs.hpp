// A program that builds a new graph for each batch runs every graph once, but the same few forms again and
// again. Their plans are kept here, under all that decides what a schedule computes.
#pragma once

#include <atomic>

#include "exec/plan/plan.hpp"

namespace nbla::exec::plan {

// The two passes are planned apart once the values between them have been asked for so often in a row.
constexpr int most_misses = 2;

// The plans for the graphs over one set of parameters. Threads may share it.
class RebuiltGraphs;

// Counts the first call of a graph. Null unless the program keeps building graphs over these parameters.
std::shared_ptr<RebuiltGraphs> count_new_graph(const Schedule& schedule);

struct BorrowedPlan {
  std::shared_ptr<Plan> plan;                // the graph's own copy; null if it is to do without
  std::shared_ptr<std::atomic<int>> misses;  // of all the graphs of its form
};

// Either schedule may be null, as for `compile`. A form is planned when it comes for the second time. Its
// plan takes no weight as steady, so that it holds no packed copy that would outlive the model.
BorrowedPlan borrow_plan(RebuiltGraphs& graphs, const Schedule* forward, const Schedule* backward,
                         const Options& options);

}  // namespace nbla::exec::plan
