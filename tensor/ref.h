#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

namespace spool::detail {

/// An object with an intrusive reference count, which starts at 1.
class RefCounted {
 public:
  RefCounted() = default;
  RefCounted(const RefCounted&) = delete;
  RefCounted& operator=(const RefCounted&) = delete;

  int32_t owners() const { return owners_.load(std::memory_order_acquire); }
  void retain() { owners_.fetch_add(1, std::memory_order_relaxed); }
  void release() noexcept {
    // No other thread can reach an object that has one owner, which avoids most atomic writes.
    if (owners() == 1 || owners_.fetch_sub(1, std::memory_order_acq_rel) == 1) destroy();
  }

 protected:
  ~RefCounted() = default;

 private:
  /// Runs the destructor and frees the memory.
  virtual void destroy() noexcept = 0;

  std::atomic<int32_t> owners_{1};
};

/// An owning pointer to a RefCounted. T may be incomplete wherever it is not dereferenced.
template <class T>
class Ref {
 public:
  Ref() = default;
  static Ref adopt(T* object) { return Ref(object); }
  /// The same object without a count of its own, so it must end in `forget`.
  static Ref alias_of(const Ref& owner) { return Ref(owner.object_); }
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
  /// For where T is incomplete, and is known to derive from Base.
  template <class Base>
  Base* get_as() const {
    return static_cast<Base*>(object_);
  }
  T* operator->() const { return get(); }
  T& operator*() const { return *get(); }
  explicit operator bool() const { return object_ != nullptr; }
  /// Drops the pointer without decrementing the count. This ends a borrow begun with `alias_of`.
  void forget() { object_ = nullptr; }

 private:
  explicit Ref(RefCounted* object) : object_(object) {}

  RefCounted* object_ = nullptr;
};

}  // namespace spool::detail
