#include "exec/plan/derived.hpp"

#include <mutex>

namespace nbla::exec::plan {
namespace {

class SharedResults {
 public:
  std::shared_ptr<const Tensor> find(const std::string& key) {
    const std::lock_guard lock(mutex_);
    const auto found = results_.find(key);
    return found == results_.end() ? nullptr : found->second.lock();
  }

  // Gives the result of another thread, if that came first.
  std::shared_ptr<const Tensor> insert(std::string key, std::shared_ptr<const Tensor> result) {
    const std::lock_guard lock(mutex_);
    std::weak_ptr<const Tensor>& entry = results_[std::move(key)];
    if (std::shared_ptr<const Tensor> earlier = entry.lock()) return earlier;
    entry = result;
    if (results_.size() < next_sweep_) return result;
    std::erase_if(results_, [](const auto& entry) { return entry.second.expired(); });
    next_sweep_ = 2 * results_.size() + 64;
    return result;
  }

 private:
  std::mutex mutex_;
  std::unordered_map<std::string, std::weak_ptr<const Tensor>> results_;
  size_t next_sweep_ = 0;
};

}  // namespace

void Fingerprint::add_bytes(const void* data, size_t count) {
  bytes_.append(reinterpret_cast<const char*>(&count), sizeof count);
  bytes_.append(static_cast<const char*>(data), count);
}

void Fingerprint::add(int64_t number) {
  bytes_.append(reinterpret_cast<const char*>(&number), sizeof number);
}

void Fingerprint::add(const Arguments& arguments) {
  const auto add_one = [&]<class T>(const T& value) {
    if constexpr (std::is_arithmetic_v<T>) {
      add_bytes(&value, sizeof value);
    } else {
      add_bytes(value.data(), value.size() * sizeof *value.data());
    }
  };
  for (const Argument& argument : arguments) std::visit(add_one, argument);
}

void Fingerprint::add(const Op& op) {
  const OpInfo* info = &op.info();
  add_bytes(&info, sizeof info);
  add(op.arguments());
}

void Fingerprint::add(const TensorType& type) {
  add_bytes(type.shape.data(), type.shape.size() * sizeof(int64_t));
  add(static_cast<int64_t>(type.dtype));
}

void Fingerprint::add(const Tensor& constant) {
  add(TensorType{constant.shape, constant.dtype});
  add_bytes(constant.contiguous().bytes(), constant.shape.count() * size_of(constant.dtype));
}

std::shared_ptr<const Tensor> shared_result(std::string key, FunctionRef<Tensor()> compute) {
  if (key.empty()) return std::make_shared<const Tensor>(compute());
  static SharedResults& results = *new SharedResults;  // plans may outlive static objects
  if (std::shared_ptr<const Tensor> known = results.find(key)) return known;
  // No lock is held meanwhile, since kernels release the host's. So two threads may both compute it.
  return results.insert(std::move(key), std::make_shared<const Tensor>(compute()));
}

std::shared_ptr<const Tensor> shared_result(const Derivation& derivation, std::span<const Moment> written_at,
                                            FunctionRef<Tensor()> compute) {
  std::string key = derivation.fingerprint;
  if (!key.empty()) key.append(reinterpret_cast<const char*>(written_at.data()), written_at.size_bytes());
  return shared_result(std::move(key), compute);
}

}  // namespace nbla::exec::plan
