// The calls of NCCL that the plugin makes, as NVIDIA documents them. The ranks are processes of one machine,
// and pass their buffers as files in a temporary folder. A collective runs at once, after the queue.
#include <nccl.h>
#include <unistd.h>

#include <chrono>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <thread>
#include <vector>

#include "device.hpp"
#include "products.hpp"

using namespace nbla::emulator;
namespace fs = std::filesystem;

using Values = std::vector<float>;

struct ncclComm {
  fs::path folder;
  int rank, size, device;
  int64_t calls = 0;

  // Every rank's values. Each rank takes its own copy of the others' away.
  std::vector<Values> exchange(const Values& own) {
    const auto file = [&](int from, int to) {
      return folder / (std::to_string(calls) + "-" + std::to_string(from) + "-" + std::to_string(to));
    };
    for (int to = 0; to < size; ++to) {
      const fs::path unfinished = file(rank, to) += ".part";
      std::ofstream(unfinished, std::ios::binary)
          .write(reinterpret_cast<const char*>(own.data()), 4 * own.size());
      fs::rename(unfinished, file(rank, to));
    }
    std::vector<Values> all;
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
    for (int from = 0; from < size; ++from) {
      while (!fs::exists(file(from, rank))) {
        if (std::chrono::steady_clock::now() > deadline) crash("a rank never joined a collective");
        std::this_thread::sleep_for(std::chrono::microseconds(200));
      }
      if (fs::file_size(file(from, rank)) != 4 * own.size()) crash("the ranks of a collective disagree");
      std::ifstream(file(from, rank), std::ios::binary)
          .read(reinterpret_cast<char*>(all.emplace_back(own.size()).data()), 4 * own.size());
      fs::remove(file(from, rank));
    }
    ++calls;
    return all;
  }
};

namespace {

Values sum_of(const std::vector<Values>& all) {
  Values sums(all[0].size());
  for (const Values& values : all) add_multiple(sums.data(), 1, values.data(), sums.size());
  return sums;
}

// `combine` gives what this rank receives, from what all have sent.
template <class Combine>
ncclResult_t collective(const void* send, size_t sent, void* receive, size_t received, bool is_valid,
                        ncclComm_t comm, cudaStream_t stream, const Combine& combine) {
  if (!comm || !is_valid) return ncclInvalidArgument;
  if (current_device() != comm->device) return ncclInvalidUsage;
  if (!is_device_memory(send, 4 * sent) || !is_device_memory(receive, 4 * received))
    return ncclInvalidArgument;
  Values own(sent);
  cudaMemcpyAsync(own.data(), send, 4 * sent, cudaMemcpyDeviceToHost, stream);
  run_queue();
  const Values result = combine(comm->exchange(own));
  if (!result.empty()) cudaMemcpyAsync(receive, result.data(), 4 * received, cudaMemcpyHostToDevice, stream);
  run_queue();
  return ncclSuccess;
}

bool is_float_sum(ncclDataType_t type, ncclRedOp_t op) { return type == ncclFloat && op == ncclSum; }
bool is_member(ncclComm_t comm, int rank) { return comm && rank >= 0 && rank < comm->size; }

}  // namespace

ncclResult_t ncclGetVersion(int* version) {
  NBLA_LIBRARY_CALL(ncclResult_t);
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t status) {
  return status == ncclInvalidUsage  ? "invalid usage"
         : status == ncclSystemError ? "system error"
                                     : "invalid argument";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  NBLA_LIBRARY_CALL(ncclResult_t);
  const std::string pattern = fs::temp_directory_path() / "nccl-XXXXXX";
  if (pattern.size() >= sizeof id->internal) return ncclSystemError;
  *id = {};
  return mkdtemp(std::strcpy(id->internal, pattern.c_str())) ? ncclSuccess : ncclSystemError;
}

// Two ranks cannot share a device.
ncclResult_t ncclCommInitRank(ncclComm_t* comm, int size, ncclUniqueId id, int rank) {
  NBLA_LIBRARY_CALL(ncclResult_t);
  if (rank < 0 || rank >= size) return ncclInvalidArgument;
  *comm = new ncclComm{id.internal, rank, size, current_device()};
  std::vector<Values> devices = (*comm)->exchange({static_cast<float>(current_device())});
  std::ranges::sort(devices);
  return std::ranges::adjacent_find(devices) == devices.end() ? ncclSuccess : ncclInvalidUsage;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t, ncclResult_t* result) {
  NBLA_LIBRARY_CALL(ncclResult_t);
  return *result = ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* send, void* receive, size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream) {
  NBLA_LIBRARY_CALL(ncclResult_t);
  return collective(send, count, receive, count, is_float_sum(type, op), comm, stream, sum_of);
}

ncclResult_t ncclReduce(const void* send, void* receive, size_t count, ncclDataType_t type, ncclRedOp_t op,
                        int root, ncclComm_t comm, cudaStream_t stream) {
  NBLA_LIBRARY_CALL(ncclResult_t);
  return collective(send, count, receive, count, is_float_sum(type, op) && is_member(comm, root), comm,
                    stream, [&](const auto& all) { return comm->rank == root ? sum_of(all) : Values(); });
}

ncclResult_t ncclBroadcast(const void* send, void* receive, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  NBLA_LIBRARY_CALL(ncclResult_t);
  return collective(send, count, receive, count, type == ncclFloat && is_member(comm, root), comm, stream,
                    [&](const auto& all) { return all[root]; });
}

// `count` is what each rank sends.
ncclResult_t ncclAllGather(const void* send, void* receive, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  NBLA_LIBRARY_CALL(ncclResult_t);
  return collective(send, count, receive, count * comm->size, type == ncclFloat, comm, stream, [](auto all) {
    if (has_fault("rank_order")) std::ranges::reverse(all);
    Values whole;
    for (const Values& part : all) whole.insert(whole.end(), part.begin(), part.end());
    return whole;
  });
}

// `count` is what each rank receives.
ncclResult_t ncclReduceScatter(const void* send, void* receive, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  NBLA_LIBRARY_CALL(ncclResult_t);
  return collective(
      send, count * comm->size, receive, count, is_float_sum(type, op), comm, stream, [&](const auto& all) {
        const Values sums = sum_of(all);
        return Values(sums.begin() + comm->rank * count, sums.begin() + (comm->rank + 1) * count);
      });
}
