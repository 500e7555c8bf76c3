#pragma once

#include <cstdint>
#include <memory>

namespace spool::detail::cpu::fourier {

struct CacheEntry {
  std::shared_ptr<const void> plan;
  int64_t bytes;
};

/// What `make(length)` returns, from an LRU cache of at most 64 plans and 128 MiB.
std::shared_ptr<const void> find_or_make(CacheEntry (*make)(int64_t), int64_t length);

/// A `Plan(length)`, which stays valid if it is evicted.
template <class Plan>
std::shared_ptr<const Plan> cached(int64_t length) {
  const auto make = [](int64_t length) {
    const auto plan = std::make_shared<const Plan>(length);
    return CacheEntry{plan, plan->bytes()};
  };
  return std::static_pointer_cast<const Plan>(find_or_make(make, length));
}

}  // namespace spool::detail::cpu::fourier
