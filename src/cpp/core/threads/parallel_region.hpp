// A stretch of one thread's time that may hold many jobs, such as all the calls of a plan. The thread keeps
// its place in the pool throughout, and the workers stay awake between the jobs. Regions nest, and one
// without a job costs nothing. Every `KernelScope` is one.
#pragma once

namespace nbla::core {

void begin_parallel_region();
void end_parallel_region();

struct ParallelRegion {
  ParallelRegion() { begin_parallel_region(); }
  ~ParallelRegion() { end_parallel_region(); }
  ParallelRegion(const ParallelRegion&) = delete;
};

}  // namespace nbla::core
