#pragma once

#include <spool/ops/creation.h>
#include <spool/runtime/runtime.h>

#include <cstdint>
#include <vector>

namespace spool::test {

/// Measures the most memory that tensors take from now on, beyond what they take already.
class PeakMemory {
 public:
  /// The peak is the whole process's, so untouched memory first fills the gap below it. One block
  /// would be rounded up, and so multiply the peak at each measurement.
  PeakMemory() {
    wait_all();
    const int64_t peak = memory_stats().peak_allocated_bytes;
    while ((start_ = memory_stats().allocated_bytes) < peak - (1 << 14)) {
      gap_.push_back(empty({(peak - start_) / 2}, {uint8, Device::cpu()}));
    }
  }

  int64_t bytes() const { return memory_stats().peak_allocated_bytes - start_; }

 private:
  std::vector<Tensor> gap_;
  int64_t start_ = 0;
};

}  // namespace spool::test
