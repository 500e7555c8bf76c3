#pragma once

#include <spool/backends/backend.h>
#include <spool/backends/cuda/runtime/platform.h>
#include <spool/backends/math/fault.h>

#include <cstdint>
#include <utility>
#include <vector>

namespace spool::detail::gpu {

/// In device memory, where it is cheap for many threads to reach.
struct FaultFlags {
  /// Set by the one thread that may write the Fault.
  unsigned claimed;
  uint64_t last_failed_op;
};

/// What a kernel needs to `report` a fault. An assert would end the process's use of the GPU.
struct Reporter {
  FaultFlags* flags;
  /// In pinned memory, where the next wait finds it.
  Fault* fault;
  const char* op;
  uint64_t op_number;
};

class Gpu;

/// Lasts while one op queues its kernels. It holds the device's lock and the op's scratch memory.
class OpContext {
 public:
  OpContext(Gpu& gpu, const char* op);
  ~OpContext();
  OpContext(const OpContext&) = delete;
  OpContext& operator=(const OpContext&) = delete;

  const char* op() const { return op_; }
  int device() const;
  platform::Stream* stream() const;
  int64_t resident_threads() const;
  Reporter reporter() const;

  /// Uninitialised device memory, valid for the kernels that this op queues.
  template <class T>
  T* scratch(int64_t count) {
    return reinterpret_cast<T*>(scratch_bytes(count * static_cast<int64_t>(sizeof(T))));
  }
  /// A copy of host values in such memory.
  template <class T>
  const T* upload(const T* values, int64_t count) {
    return static_cast<const T*>(upload_bytes(values, count * static_cast<int64_t>(sizeof(T))));
  }

  /// Runs `work` and releases the scratch that it took, so that a loop's does not pile up.
  template <class Work>
  void with_own_scratch(const Work& work) {
    const size_t kept = scratch_.size();
    work();
    release_scratch(kept);
  }

  /// Throws an Error that reads "op: problem".
  [[noreturn]] void refuse(const char* problem) const;

 private:
  std::byte* scratch_bytes(int64_t bytes);
  void release_scratch(size_t kept) noexcept;
  const void* upload_bytes(const void* values, int64_t bytes);

  Gpu& gpu_;
  const char* op_;
  CurrentDevice current_;
  std::vector<std::pair<std::byte*, int64_t>> scratch_;
};

}  // namespace spool::detail::gpu
