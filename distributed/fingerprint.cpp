#include <spool/autograd/exposure.h>
#include <spool/distributed/fingerprint.h>
#include <spool/distributed/transfers.h>

#include <algorithm>

namespace spool::detail {

uint64_t fingerprint(const Tensor& x) {
  const bool is_packed = x.device().is_cpu() && x.is_contiguous();
  const Tensor packed = is_packed ? x : host_buffer(x.shape(), x.dtype()).copy_(x.detach());
  auto hash = static_cast<uint64_t>(x.dtype());
  for (const int64_t length : x.shape()) hash = mix(hash, length);
  return std::max<uint64_t>(mix(hash, checksum_of(packed)), 1);
}

}  // namespace spool::detail
