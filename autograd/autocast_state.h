#pragma once

// The state behind `Autocast`. It is below ops/ because a backward pass suspends it.

#include <spool/tensor/dtype.h>

#include <optional>
#include <utility>

namespace spool::detail {

/// The dtype of the innermost `Autocast` on this thread, or nothing where that is off.
[[gnu::tls_model("initial-exec")]] extern constinit thread_local std::optional<DType> narrow_dtype;

/// Turns autocast off for this thread until the end of the scope.
class NoAutocast {
 public:
  [[nodiscard]] NoAutocast() : previous_(std::exchange(narrow_dtype, std::nullopt)) {}
  ~NoAutocast() { narrow_dtype = previous_; }
  NoAutocast(const NoAutocast&) = delete;
  NoAutocast& operator=(const NoAutocast&) = delete;

 private:
  std::optional<DType> previous_;
};

}  // namespace spool::detail
