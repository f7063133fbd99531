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

  void insert(std::string key, const std::shared_ptr<const Tensor>& result) {
    const std::lock_guard lock(mutex_);
    results_.insert_or_assign(std::move(key), result);
    if (results_.size() < next_sweep_) return;
    std::erase_if(results_, [](const auto& entry) { return entry.second.expired(); });
    next_sweep_ = 2 * results_.size() + 64;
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
  add(Arguments{IntList(type.shape), static_cast<int64_t>(type.dtype)});
}

void Fingerprint::add(const Tensor& constant) {
  add(TensorType{constant.shape, constant.dtype});
  add_bytes(constant.contiguous().bytes(), constant.shape.count() * size_of(constant.dtype));
}

std::shared_ptr<const Tensor> shared_result(const Derivation& derivation, std::span<const Moment> written_at,
                                            FunctionRef<Tensor()> compute) {
  if (derivation.fingerprint.empty()) return std::make_shared<const Tensor>(compute());
  static SharedResults& results = *new SharedResults;  // plans may outlive static objects
  std::string key = derivation.fingerprint;
  key.append(reinterpret_cast<const char*>(written_at.data()), written_at.size_bytes());
  std::shared_ptr<const Tensor> result = results.find(key);
  if (!result) results.insert(std::move(key), result = std::make_shared<const Tensor>(compute()));
  return result;
}

}  // namespace nbla::exec::plan
