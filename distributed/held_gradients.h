#pragma once

// The gradients that `accumulate` has computed and not yet sent.
//
// They are stored in `grad()`, so every way of zeroing a gradient drops them. A rank adds its part
// times the number of ranks. The mean over the ranks is then right, whatever `grad()` held before.

#include <spool/autograd/entry.h>

#include <cstdint>
#include <memory>
#include <unordered_map>
#include <vector>

namespace spool::detail {

/// `leaf` must require grad, or have done so earlier.
inline GradSlot& grad_slot_of(const Tensor& leaf) { return *impl_of(leaf).grad_owner->slot; }

/// A tensor and the version that its storage had at construction.
class TensorVersion {
 public:
  TensorVersion() = default;
  explicit TensorVersion(const Tensor& x);
  /// Whether `x` aliases that tensor, and nothing has written to it since.
  bool matches(const Tensor& x) const;

 private:
  Tensor tensor_;
  uint64_t version_ = 0;
};

class HeldGradients {
 public:
  HeldGradients() = default;
  HeldGradients(const HeldGradients&) = delete;
  HeldGradients& operator=(const HeldGradients&) = delete;
  /// Unsent gradients are dropped, since nothing could send them afterwards.
  ~HeldGradients() { drop(); }

  /// Every rank adds the same leaves in the same order. Its `part` may be undefined.
  void add(const Tensor& leaf, Tensor part);
  /// Appends the leaves that are held and not among `leaves`, such as one that was frozen since.
  void append_missing(std::vector<Tensor>& leaves) const;
  /// The gradient of `leaf` if it is held, and otherwise an undefined tensor.
  Tensor find(const Tensor& leaf) const;
  /// Puts each `grad()` back to what it was before the parts that it now holds.
  void drop();
  /// Clears the list, once the gradients are sent.
  void forget();

 private:
  struct Held {
    Tensor leaf;
    Tensor before = {};
    /// The gradient after the last part was added.
    TensorVersion after = {};
  };

  std::vector<Held> held_;
  std::unordered_map<const TensorImpl*, size_t> index_of_;
  /// What GradSlot::unreduced points to.
  std::shared_ptr<const void> unreduced_token_;
};

}  // namespace spool::detail
