#pragma once

#include <spool/tensor/allocator.h>
#include <spool/tensor/ref.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>

namespace spool::detail {

/// A block of memory that tensors share, and the count of writes to it.
class Storage : public Counted {
 public:
  static Ref<Storage> on_host(int64_t bytes);
  static Ref<Storage> from(Allocator& allocator, int64_t bytes);
  /// Memory that belongs to someone else. `release`, if any, runs when the last tensor is gone.
  static Ref<Storage> borrow(std::byte* data, std::function<void()> release, bool read_only);

  std::byte* data() const { return data_; }
  /// Borrowed memory may overlap another Storage's, and is never lent to a result.
  bool is_borrowed() const { return borrowed_; }
  bool is_read_only() const { return read_only_; }

  uint64_t version() const { return version_.load(std::memory_order_relaxed); }
  // Two threads that write one storage race on its elements already, so no atomic add is needed.
  void bump_version() { version_.store(version() + 1, std::memory_order_relaxed); }

 protected:
  ~Storage() = default;

  std::byte* data_ = nullptr;
  bool borrowed_ = false;
  bool read_only_ = false;

 private:
  std::atomic<uint64_t> version_{0};
};

}  // namespace spool::detail
