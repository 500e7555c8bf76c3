#pragma once

// A public object that was moved from is either validly empty or throws when it is used.

#include <utility>

namespace spool::detail {

/// `type` is the public class, such as "Column".
[[noreturn]] void refuse_moved_from(const char* type);

/// The smart pointer to the state of a public class. It throws where a move has left it null.
template <class Pointer>
class CheckedPointer {
 public:
  explicit CheckedPointer(const char* owner, Pointer pointer = {})
      : owner_(owner), pointer_(std::move(pointer)) {}
  CheckedPointer& operator=(Pointer pointer) {
    pointer_ = std::move(pointer);
    return *this;
  }

  auto* operator->() const {
    if (!pointer_) [[unlikely]]
      refuse_moved_from(owner_);
    return pointer_.get();
  }
  auto& operator*() const { return *operator->(); }

 private:
  const char* owner_;
  Pointer pointer_;
};

}  // namespace spool::detail
