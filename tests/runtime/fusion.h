#pragma once

#include <spool/runtime/fusion/fusion.h>
#include <spool/spool.h>

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

namespace spool::test {

/// Until the end of the scope, ops of so many elements or more are fused, whatever SPOOL_FUSION
/// says.
class FusionFrom {
 public:
  static constexpr int64_t never = INT64_MAX;

  explicit FusionFrom(int64_t elements = 1 << 16)
      : before_(std::exchange(detail::fusion::fewest_elements, elements)) {}
  ~FusionFrom() { detail::fusion::fewest_elements = before_; }
  FusionFrom(const FusionFrom&) = delete;
  FusionFrom& operator=(const FusionFrom&) = delete;

 private:
  int64_t before_;
};

/// The dtype, the layout and the bits.
inline std::string bits_of(const Tensor& x) {
  return to_string(x.strides()) + serialize(x.detach());
}

/// The profiler's rows for some work, in the order of their names, with each call once.
template <class Work>
std::vector<std::string> passes_of(const Work& work) {
  Profiler profiler;
  work();
  std::vector<std::string> names;
  for (const ProfileRow& row : profiler.rows()) names.insert(names.end(), row.calls, row.op);
  std::sort(names.begin(), names.end());
  return names;
}

}  // namespace spool::test
