#pragma once

// The gradients that `accumulate` holds back.
//
// They lie in `grad()`, so every way of zeroing a gradient drops them. A rank adds its part times
// the number of ranks. The mean over the ranks is then right, whatever `grad()` held before.

#include <spool/autograd/entry.h>

#include <cstdint>
#include <memory>
#include <unordered_map>
#include <vector>

namespace spool::detail {

/// Of a leaf that requires grad, or once did.
inline GradSlot& grad_slot_of(const Tensor& leaf) { return *impl_of(leaf).grad_owner->slot; }

/// A tensor as it was at some moment.
class Sighting {
 public:
  Sighting() = default;
  explicit Sighting(const Tensor& x);
  /// Whether `x` is those elements, not written to since.
  bool still_holds(const Tensor& x) const;

 private:
  Tensor seen_;
  uint64_t version_ = 0;
};

class HeldGradients {
 public:
  HeldGradients() = default;
  HeldGradients(const HeldGradients&) = delete;
  HeldGradients& operator=(const HeldGradients&) = delete;
  /// Nothing could send them any more.
  ~HeldGradients() { drop(); }

  /// Every rank adds the same leaves in the same order. Its `part` may be undefined.
  void add(const Tensor& leaf, Tensor part);
  /// Appends the leaves that are held and not among `leaves`, such as one that was frozen since.
  void append_missing(std::vector<Tensor>& leaves) const;
  /// The gradient of `leaf` if it is held, and otherwise an undefined tensor.
  Tensor find(const Tensor& leaf) const;
  /// Puts each `grad()` back to what it was before the parts that it now holds.
  void drop();
  /// Ends the holding, once the gradients are sent.
  void forget();

 private:
  struct Held {
    Tensor leaf;
    Tensor before = {};
    /// The gradient after the last part was added.
    Sighting after = {};
  };

  std::vector<Held> held_;
  std::unordered_map<const TensorImpl*, size_t> index_of_;
  /// What GradSlot::unsent points to.
  std::shared_ptr<const void> mark_;
};

}  // namespace spool::detail
