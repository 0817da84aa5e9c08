#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <utility>

namespace keel::core {

// Keeps the most recently used values whose costs add up to at most a capacity, and always the
// newest. One thread at a time may call it.
template <typename Key, typename Value>
class LruCache {
 public:
  explicit LruCache(int64_t capacity) : capacity_(capacity) {}
  LruCache(const LruCache&) = delete;
  LruCache& operator=(const LruCache&) = delete;

  // Null if there is none. A value stays at its address until it is evicted.
  Value* find(const Key& key) {
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return &found->second->value;
  }

  // Replaces any value of that key.
  Value& insert(const Key& key, Value value, int64_t cost = 1) {
    if (const auto old = index_.find(key); old != index_.end()) erase(old->second);
    std::list<Entry> added;
    added.push_back({key, std::move(value), cost});
    index_.emplace(key, added.begin());
    entries_.splice(entries_.begin(), added);
    for (cost_ += cost; cost_ > capacity_ && entries_.size() > 1;) erase(--entries_.end());
    return entries_.front().value;
  }

  template <typename Predicate>
  void erase_if(const Predicate& is_unwanted) {
    for (auto next = entries_.begin(); next != entries_.end();)
      if (const auto entry = next++; is_unwanted(entry->key)) erase(entry);
  }
  void clear() {
    erase_if([](const Key&) { return true; });
  }

 private:
  struct Entry {
    Key key;
    Value value;
    int64_t cost;
  };
  using Position = typename std::list<Entry>::iterator;

  void erase(Position entry) {
    cost_ -= entry->cost;
    index_.erase(entry->key);
    entries_.erase(entry);
  }

  int64_t capacity_;
  int64_t cost_ = 0;
  std::list<Entry> entries_;  // The last used first.
  std::map<Key, Position> index_;
};

}  // namespace keel::core
