#pragma once

#include <spool/tensor/dtype.h>

#include <optional>

namespace spool {

/// Until the end of the scope, products, convolutions, attention and recurrent layers on this
/// thread run in a narrow dtype, and losses in float32. Parameters and their gradients keep their
/// own dtype, and a backward pass ignores the scope. Scopes nest.
class Autocast {
 public:
  /// `dtype` is bfloat16 or float16. With `std::nullopt`, or unless `enabled`, autocast is off.
  [[nodiscard]] explicit Autocast(std::optional<DType> dtype, bool enabled = true);
  ~Autocast();
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;

 private:
  std::optional<DType> previous_;
};

/// This thread's narrow dtype, or nothing where autocast is off. An `Autocast` made from it
/// restores this state, later or on another thread.
std::optional<DType> autocast_dtype();

}  // namespace spool
