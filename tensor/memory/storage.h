#pragma once

#include <spool/tensor/memory/allocator.h>
#include <spool/tensor/ref.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>

namespace spool::detail {

/// The asynchronous engine's record of a storage; see runtime/async/task_graph.h.
struct Ledger;

/// A block of memory that tensors share, and the count of writes to it.
class Storage : public Counted {
 public:
  static Ref<Storage> on_host(int64_t bytes);
  static Ref<Storage> from(Allocator& allocator, int64_t bytes);
  /// Memory that belongs to someone else. `release`, if any, runs when the last tensor is gone.
  static Ref<Storage> borrow(std::byte* data, std::function<void()> release, bool read_only);

  std::byte* data() const { return data_; }
  /// In bytes. That of borrowed memory is not known, and is given as 0.
  int64_t size() const { return size_; }
  /// Borrowed memory may overlap another Storage's, and is never lent to a result.
  bool is_borrowed() const { return borrowed_; }
  bool is_read_only() const { return read_only_; }

  uint64_t version() const { return version_.load(std::memory_order_relaxed); }
  // Two threads that write one storage race on its elements already, so no atomic add is needed.
  void bump_version() { version_.store(version() + 1, std::memory_order_relaxed); }
  /// For a writer that has put back the values which the storage had at `version`.
  void restore_version(uint64_t version) { version_.store(version, std::memory_order_relaxed); }

  // See Note [Exposed memory].
  bool was_saved() const { return was_saved_.load(std::memory_order_relaxed); }
  void mark_saved() { was_saved_.store(true, std::memory_order_relaxed); }
  bool is_exposed() const { return borrowed_ || exposed_.load(std::memory_order_acquire); }
  /// 0 if the tape had saved nothing of it by then.
  uint64_t checksum_when_exposed() const { return checksum_.load(std::memory_order_relaxed); }
  void expose(uint64_t checksum) {
    checksum_.store(checksum, std::memory_order_relaxed);
    exposed_.store(true, std::memory_order_release);
  }

  /// Null unless queued work uses the storage or has failed to write it.
  Ledger* ledger() const { return ledger_.load(std::memory_order_acquire); }
  void set_ledger(Ledger* ledger) { ledger_.store(ledger, std::memory_order_release); }

  // The queue does not count as an owner, or whether an op may reuse a buffer would depend on
  // timing. Instead a storage that has a ledger when its last tensor goes is given to
  // `hand_to_queue`, which in time removes the ledger and calls `destroy` again.
  static inline void (*hand_to_queue)(Storage&) noexcept = nullptr;
  void destroy() noexcept override = 0;

 protected:
  ~Storage() = default;

  std::byte* data_ = nullptr;
  int64_t size_ = 0;
  bool borrowed_ = false;
  bool read_only_ = false;

 private:
  std::atomic<bool> was_saved_{false};
  std::atomic<bool> exposed_{false};
  std::atomic<uint64_t> checksum_{0};
  std::atomic<uint64_t> version_{0};
  std::atomic<Ledger*> ledger_{nullptr};
};

}  // namespace spool::detail
