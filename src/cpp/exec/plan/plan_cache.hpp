// The one policy by which plans are kept, for graphs of variables and for sessions: those used last stay.
#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <unordered_map>

namespace nbla::exec::plan {

struct CacheLimits {
  size_t least_plans = 8;  // these stay whatever their size
  size_t most_plans = 512;
  int64_t most_bytes = 16 << 20;
};

template <class Key, class Value, class Hash = std::hash<Key>>
class PlanCache {
 public:
  struct Item {
    const Key key;
    Value value;
    int64_t bytes;
  };

  explicit PlanCache(CacheLimits initial = {}) : limits(initial) {}
  PlanCache(const PlanCache&) = delete;

  // Null if there is none. This counts as a use, and allocates nothing.
  Value* find(const Key& key) {
    const auto found = index_.find(&key);
    if (found == index_.end()) return nullptr;
    items_.splice(items_.begin(), items_, found->second);
    return &items_.front().value;
  }

  // Replaces any value under that key. `bytes` is what keeping the new one costs.
  Value& insert(Key key, Value value, int64_t bytes = 0) {
    if (const auto found = index_.find(&key); found != index_.end()) erase(found->second);
    items_.push_front({std::move(key), std::move(value), bytes});
    index_.emplace(&items_.front().key, items_.begin());
    bytes_ += bytes;
    while (items_.size() > limits.most_plans ||
           (items_.size() > limits.least_plans && bytes_ > limits.most_bytes)) {
      erase(std::prev(items_.end()));
    }
    return items_.front().value;
  }

  // The last used comes first.
  const std::list<Item>& items() const { return items_; }

  CacheLimits limits;

 private:
  using Position = typename std::list<Item>::iterator;
  struct HashOfKey {
    size_t operator()(const Key* key) const { return Hash()(*key); }
  };
  struct EqualKeys {
    bool operator()(const Key* a, const Key* b) const { return a == b || *a == *b; }
  };

  void erase(Position item) {
    bytes_ -= item->bytes;
    index_.erase(&item->key);
    items_.erase(item);
  }

  std::list<Item> items_;
  std::unordered_map<const Key*, Position, HashOfKey, EqualKeys> index_;
  int64_t bytes_ = 0;
};

}  // namespace nbla::exec::plan
