#include <spool/backends/launch.h>
#include <spool/distributed/fingerprint.h>
#include <spool/distributed/transfers.h>

#include <algorithm>
#include <cstring>

namespace spool::detail {

uint64_t fingerprint(const Tensor& x) {
  const bool is_packed = x.device().is_cpu() && x.is_contiguous();
  const Tensor packed = is_packed ? x : host_buffer(x.shape(), x.dtype()).copy_(x.detach());
  const std::byte* const bytes = wait_for_values(packed).data;
  const int64_t size = x.numel() * x.element_size();

  // Several lanes, so that no multiplication waits for the one before.
  constexpr int lane_count = 8;
  constexpr int64_t block = lane_count * sizeof(uint64_t);
  uint64_t lanes[lane_count] = {1, 2, 3, 4, 5, 6, 7, 8};
  const auto add_block = [&](const std::byte* first) {
#pragma GCC unroll 8
    for (int i = 0; i < lane_count; ++i) {
      uint64_t word = 0;
      std::memcpy(&word, first + i * sizeof(word), sizeof(word));
      lanes[i] = mix(lanes[i], word);
    }
  };
  int64_t done = 0;
  for (; done + block <= size; done += block) add_block(bytes + done);
  std::byte rest[block] = {};
  std::copy(bytes + done, bytes + size, rest);
  add_block(rest);

  auto hash = static_cast<uint64_t>(x.dtype());
  for (const int64_t length : x.shape()) hash = mix(hash, length);
  for (const uint64_t lane : lanes) hash = mix(hash, lane);
  return std::max<uint64_t>(hash, 1);
}

}  // namespace spool::detail
