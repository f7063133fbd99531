#include "cuda/libraries/nccl.hpp"

#include <nccl.h>

#include "cuda/hexadecimal.hpp"
#include "cuda/libraries/library.hpp"

namespace nbla::cuda {
namespace {

struct Nccl {
  Library library{"nccl", NCCL_MAJOR};

  NBLA_IMPORT(ncclGetVersion);
  NBLA_IMPORT(ncclGetErrorString);
  NBLA_IMPORT(ncclGetUniqueId);
  NBLA_IMPORT(ncclCommInitRank);
  NBLA_IMPORT(ncclCommGetAsyncError);
  NBLA_IMPORT(ncclAllReduce);
  NBLA_IMPORT(ncclReduce);
  NBLA_IMPORT(ncclBroadcast);
  NBLA_IMPORT(ncclAllGather);
  NBLA_IMPORT(ncclReduceScatter);
};

const Nccl& nccl() {
  static const Nccl& loaded = *new Nccl;
  return loaded;
}

void check(ncclResult_t status, const char* doing) {
  NBLA_REQUIRE(status == ncclSuccess, "NCCL failed while {}: {}. NCCL_DEBUG=WARN makes it say more.", doing,
               nccl().ncclGetErrorString(status));
}

class NcclGroup final : public DeviceGroup {
 public:
  NcclGroup(Gpu& gpu, const std::string& ticket, int position, int size) : gpu_(gpu) {
    ncclUniqueId id;
    NBLA_REQUIRE(ticket.size() == 2 * sizeof id.internal, "this is not the ticket of a group");
    std::ranges::copy(from_hexadecimal(ticket), id.internal);
    const Gpu::Selection selection(gpu);
    check(nccl().ncclCommInitRank(&group_, size, id, position), "connecting the ranks");
  }

  void all_reduce(const View& values) override {
    const Gpu::Selection selection(gpu_);
    queued(nccl().ncclAllReduce(values.data(), values.data(), values.shape.count(), ncclFloat, ncclSum,
                                group_, gpu_.stream()));
  }
  void reduce(const View& values, int root) override {
    const Gpu::Selection selection(gpu_);
    queued(nccl().ncclReduce(values.data(), values.data(), values.shape.count(), ncclFloat, ncclSum, root,
                             group_, gpu_.stream()));
  }
  void broadcast(const View& values, int root) override {
    const Gpu::Selection selection(gpu_);
    queued(nccl().ncclBroadcast(values.data(), values.data(), values.shape.count(), ncclFloat, root, group_,
                                gpu_.stream()));
  }
  void all_gather(const View& part, const View& whole) override {
    const Gpu::Selection selection(gpu_);
    queued(nccl().ncclAllGather(part.data(), whole.data(), part.shape.count(), ncclFloat, group_,
                                gpu_.stream()));
  }
  void reduce_scatter(const View& whole, const View& part) override {
    const Gpu::Selection selection(gpu_);
    queued(nccl().ncclReduceScatter(whole.data(), part.data(), part.shape.count(), ncclFloat, ncclSum, group_,
                                    gpu_.stream()));
  }

 private:
  void queued(ncclResult_t status) const {
    check(status, "starting a collective");
    check(nccl().ncclCommGetAsyncError(group_, &status), "looking for faults");
    check(status, "running a collective");
  }

  Gpu& gpu_;
  ncclComm_t group_;
};

}  // namespace

std::string new_nccl_ticket() {
  ncclUniqueId id;
  check(nccl().ncclGetUniqueId(&id), "making a group");
  return to_hexadecimal({id.internal, sizeof id.internal});
}

DeviceGroup& join_nccl_group(Gpu& gpu, const std::string& ticket, int position, int size) {
  return *new NcclGroup(gpu, ticket, position, size);
}

std::string describe_nccl() {
  int version = 0;
  check(nccl().ncclGetVersion(&version), "giving its version");
  return core::format("{}.{}.{}, from {}", version / 10000, version / 100 % 100, version % 100,
                      nccl().library.path());
}

}  // namespace nbla::cuda
