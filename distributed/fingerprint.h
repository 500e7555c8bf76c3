#pragma once

// Hashes and positions that ranks compare to detect that their state differs.

#include <spool/tensor/tensor.h>

#include <bit>
#include <cstdint>

namespace spool::detail {

/// Extends a hash by `word`. Two hashes that differ, or two words, give results that differ.
inline uint64_t mix(uint64_t hash, uint64_t word) {
  return std::rotl((hash ^ word) * 0x9E3779B97F4A7C15, 29);
}

/// A hash of the dtype, the shape and the elements' bits, whatever the layout and device. It is
/// never 0.
uint64_t fingerprint(const Tensor& x);

/// A distributed::DataLoader's position when it began a loop or returned a batch from `next`.
struct LoaderPosition {
  /// Loaders are numbered from 1 in the order in which they are made; 0 is none.
  uint64_t loader = 0;
  int64_t seed = 0;
  int64_t epoch = 0;
  int64_t position = 0;
  int64_t shuffles = 0;

  /// Without shuffling, every epoch has the same batches.
  bool has_samples_of(const LoaderPosition& other) const {
    return position == other.position &&
           (!shuffles || (seed == other.seed && epoch == other.epoch));
  }
};

/// Returns this thread's latest position, and clears it.
LoaderPosition take_loader_position();

}  // namespace spool::detail
