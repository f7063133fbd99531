// The results of derivations, shared between all plans that derive the same thing from the same contents. So
// a model that runs at many shapes packs its weights once, and holds them once.
#pragma once

#include "core/function_ref.hpp"
#include "exec/plan/program.hpp"

namespace nbla::exec::plan {

// Bytes that are equal only if what was added is.
class Fingerprint {
 public:
  void add(int64_t number);
  void add(const Arguments& arguments);
  void add(const Op& op);
  void add(const TensorType& type);
  void add(const Tensor& constant);

  const std::string& bytes() const { return bytes_; }

 private:
  void add_bytes(const void* data, size_t count);

  std::string bytes_;
};

// The result that some plan still holds under this key, or else that of `compute`. Nothing is shared under an
// empty key.
std::shared_ptr<const Tensor> shared_result(std::string key, FunctionRef<Tensor()> compute);

// The result that some plan still holds for this derivation of the sources as they were written at those
// moments, or else that of `compute`.
std::shared_ptr<const Tensor> shared_result(const Derivation& derivation, std::span<const Moment> written_at,
                                            FunctionRef<Tensor()> compute);

}  // namespace nbla::exec::plan
