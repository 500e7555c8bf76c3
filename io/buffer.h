#pragma once

#include <cstdint>
#include <cstdlib>
#include <memory>

namespace spool::detail::io {

/// Uninitialised memory for a file's text or a column. It does not come from the tensors' cache,
/// which would keep a file's worth of memory that no tensor is going to ask for.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(int64_t bytes) { resize(bytes); }

  /// Keeps the contents. Throws OutOfMemory.
  void resize(int64_t bytes);
  template <class T>
  T* as() const {
    return static_cast<T*>(memory_.get());
  }

 private:
  struct Free {
    void operator()(void* memory) const { std::free(memory); }
  };
  std::unique_ptr<void, Free> memory_;
};

}  // namespace spool::detail::io
