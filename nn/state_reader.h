#pragma once

#include <spool/io/tensor_map.h>
#include <spool/tensor/fail.h>

#include <cmath>
#include <cstdint>
#include <set>
#include <string>
#include <vector>

namespace spool::detail {

/// Reads the state dict of an optimiser or a schedule, and tracks which keys were never read.
class StateReader {
 public:
  /// `owner` is "optimiser" or "schedule".
  StateReader(const TensorMap& state, const char* owner) : state_(state), owner_(owner) {}

  const Tensor& take(const std::string& key, const Shape& shape, bool is_floating) {
    if (!state_.contains(key) || !state_.at(key).defined()) {
      fail(
          "load_state_dict: \"{}\" is missing; the state must come from the same kind of {}, over "
          "the same parameters",
          key, owner_);
    }
    const Tensor& value = state_.at(key);
    if (value.shape() != shape || is_differentiable(value.dtype()) != is_floating) {
      fail("load_state_dict: \"{}\" is {} of shape {}, but must be {} of shape {}", key,
           value.dtype(), value.shape(), is_floating ? "floating" : "an integer", shape);
    }
    taken_.insert(key);
    return value;
  }

  int64_t take_count(const std::string& key) {
    const auto count = take(key, {}, false).item<int64_t>();
    if (count < 0 || count == INT64_MAX) {
      fail("load_state_dict: \"{}\" is {}, which is no count", key, count);
    }
    return count;
  }

  int64_t take_version(const std::string& key, int64_t newest) {
    const int64_t version = take_count(key);
    if (version < 1 || version > newest) {
      fail("load_state_dict: the {} has version {}, but this spool reads versions 1 to {}", owner_,
           version, newest);
    }
    return version;
  }

  /// A learning rate for each of `groups`.
  std::vector<double> take_rates(const std::string& key, size_t groups) {
    std::vector<double> rates = take(key, {groups}, true).to_vector<double>();
    for (const double rate : rates) {
      if (rate >= 0 && std::isfinite(rate)) continue;
      fail("load_state_dict: \"{}\" holds {}; a rate must be 0 or more, and finite", key, rate);
    }
    return rates;
  }

  void check_all_taken() const {
    for (const auto& [key, value] : state_) {
      if (taken_.contains(key)) continue;
      fail("load_state_dict: \"{}\" belongs to none of this {}'s parameters or groups", key,
           owner_);
    }
  }

 private:
  const TensorMap& state_;
  const char* owner_;
  std::set<std::string> taken_;
};

}  // namespace spool::detail
