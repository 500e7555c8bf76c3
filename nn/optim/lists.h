#pragma once

// Work on every tensor of a list, such as all the gradients. It takes a few launches on a device
// that has list kernels, and otherwise an op for each tensor. Nothing is recorded.

#include <spool/tensor/tensor.h>

#include <algorithm>
#include <vector>

namespace spool::detail {

/// The `items` as one list for each device that `device_of` gives, each in its old order.
template <class Item, class DeviceOf>
std::vector<std::vector<Item>> by_device(const std::vector<Item>& items,
                                         const DeviceOf& device_of) {
  std::vector<std::vector<Item>> lists;
  for (const Item& item : items) {
    auto found = std::ranges::find_if(lists, [&](const std::vector<Item>& list) {
      return device_of(list.front()) == device_of(item);
    });
    if (found == lists.end()) found = lists.emplace(found);
    found->reserve(items.size());
    found->push_back(item);
  }
  return lists;
}

/// A complex tensor as its parts, and any other as it is.
Tensor as_reals(const Tensor& x);

/// Gathers copies and fills, to make them together.
class Assignments {
 public:
  /// `source` has the shape of `target`, or broadcasts to it.
  void copy(const Tensor& target, const Tensor& source) { copies_.push_back({target, source}); }
  void fill(const Tensor& target, double value);
  void launch(const char* op) const;

 private:
  struct Copy {
    Tensor target;
    Tensor source;
  };
  struct Fill {
    std::vector<Tensor> targets;
    double value;
  };

  std::vector<Copy> copies_;
  std::vector<Fill> fills_;
};

void scale_each(const char* op, const std::vector<Tensor>& tensors, double factor);
/// `factor` is one float32 or float64 element, on any device.
void scale_each(const char* op, const std::vector<Tensor>& tensors, const Tensor& factor);
/// To the range from `-bound` to `bound`. The tensors are real.
void clamp_each(const char* op, const std::vector<Tensor>& tensors, double bound);

// These take at least one tensor, and give one element on the device of the first.

/// In at least float32. No tensor is empty.
Tensor total_norm(const char* op, const std::vector<Tensor>& tensors, double p);
Tensor are_all_finite(const char* op, const std::vector<Tensor>& tensors);

}  // namespace spool::detail
