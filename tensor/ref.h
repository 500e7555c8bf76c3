#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

namespace spool::detail {

/// An object with an intrusive reference count, which starts at 1.
class Counted {
 public:
  Counted() = default;
  Counted(const Counted&) = delete;
  Counted& operator=(const Counted&) = delete;

  int32_t owners() const { return owners_.load(std::memory_order_acquire); }
  void retain() { owners_.fetch_add(1, std::memory_order_relaxed); }
  void release() noexcept {
    // No other thread can reach an object that has one owner, which avoids most atomic writes.
    if (owners() == 1 || owners_.fetch_sub(1, std::memory_order_acq_rel) == 1) destroy();
  }

 protected:
  ~Counted() = default;

 private:
  /// Runs the destructor and frees the memory.
  virtual void destroy() noexcept = 0;

  std::atomic<int32_t> owners_{1};
};

/// An owning pointer to a Counted. T may be incomplete wherever it is not dereferenced.
template <class T>
class Ref {
 public:
  Ref() = default;
  static Ref adopt(T* object) { return Ref(object); }
  static Ref share(T* object) {
    object->retain();
    return Ref(object);
  }

  Ref(const Ref& other) : object_(other.object_) {
    if (object_ != nullptr) object_->retain();
  }
  Ref(Ref&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  Ref& operator=(Ref other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref() {
    if (object_ != nullptr) object_->release();
  }

  T* get() const { return static_cast<T*>(object_); }
  T* operator->() const { return get(); }
  T& operator*() const { return *get(); }
  explicit operator bool() const { return object_ != nullptr; }
  /// Drops the pointer without decrementing the count. This ends a borrow begun with `adopt`.
  void forget() { object_ = nullptr; }

 private:
  explicit Ref(Counted* object) : object_(object) {}

  Counted* object_ = nullptr;
};

}  // namespace spool::detail
