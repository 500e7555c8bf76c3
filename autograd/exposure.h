#pragma once

// Note [Exposed memory]
// A storage's version counts the writes that spool makes. Memory that is borrowed, or whose address
// has been handed out, is "exposed": it can change with no launch, and spool cannot tell a pointer
// that reads from one that writes. So the tape takes a checksum of the exposed values that it
// saves, and compares it in backward. Values that were saved before their storage was exposed are
// covered by one checksum of the whole storage, taken as the address is first handed out.
//
// A GPU's memory has no checksums, since each would wait for the device.

#include <spool/tensor/memory/storage.h>
#include <spool/tensor/tensor.h>

#include <cstdint>
#include <set>

namespace spool::detail {

/// `wait_for`, for an address that is about to leave spool.
View expose(const Tensor& x);

/// Of the elements of `x`, once they are ready. It is 0 only on a GPU.
uint64_t checksum_of(const Tensor& x);

/// Compares checksums for one backward pass, which reads no storage whole more than once.
class ExposureCheck {
 public:
  /// `checksum` was taken as `values` were saved, and is 0 if they were not exposed then.
  bool has_changed(const Tensor& values, uint64_t checksum);

 private:
  std::set<const Storage*> unchanged_;
};

}  // namespace spool::detail
