#pragma once

#include <spool/tensor/memory/storage.h>

#include <cstdint>

namespace spool::detail::cpu {

/// Uninitialised working memory from the caching allocator, aligned to 64 bytes.
template <class T>
class Scratch {
 public:
  explicit Scratch(int64_t count) : storage_(Storage::on_host(count * int64_t{sizeof(T)})) {}

  T* data() const { return reinterpret_cast<T*>(storage_->data()); }
  T& operator[](int64_t i) const { return data()[i]; }

 private:
  Ref<Storage> storage_;
};

}  // namespace spool::detail::cpu
