#pragma once

// Finds the user's frame on a call stack.

#include <spool/tensor/ref.h>

#include <cstdint>
#include <string>
#include <vector>

namespace spool::detail {

/// The addresses of a thread's innermost calls, innermost first.
class CallStack final : public RefCounted {
 public:
  /// Starts at the frame that `return_address` lies in. Null if there is no memory.
  static Ref<CallStack> capture(const void* return_address) noexcept;

  const std::vector<uintptr_t>& addresses() const { return addresses_; }

 private:
  void destroy() noexcept override { delete this; }

  std::vector<uintptr_t> addresses_;
};

/// The innermost frame that belongs neither to spool nor to the standard or a system library.
struct UserFrame {
  /// False on one of spool's own threads.
  bool exists = false;
  /// Whether the stack starts in this frame, and not in spool.
  bool is_innermost = false;
  /// "at FILE:LINE", "from FUNCTION" without debug information, or empty in a stripped program.
  std::string location = {};
};

/// The first call reads the symbols and debug information of the process.
UserFrame find_user_frame(const CallStack& stack);

}  // namespace spool::detail
