// The Col2im kernel. A band of an image's rows stays in the cache while each tap is added to it.

#include <spool/backends/cpu/copy/move.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/backends/kernels/col2im.h>
#include <spool/tensor/rounding.h>

#include <algorithm>
#include <cstring>

namespace spool::detail::cpu {
namespace {

constexpr int64_t max_band_rows = 128;

/// Sets the rows from `top` up to `bottom` of one channel of one image.
void sum_band(const kernel::Col2im& kernel, const View& images, const View& taps, int64_t plane,
              int64_t top, int64_t bottom) {
  const int64_t size = element_size(images.dtype);
  const int64_t width = images.shape[3];
  const int64_t windows_down = taps.shape[4];
  const int64_t windows_across = taps.shape[5];
  std::byte* const image = images.data + plane * images.shape[2] * width * size;
  std::memset(image + top * width * size, 0, (bottom - top) * width * size);
  for (int64_t kh = 0; kh < kernel.height.size; ++kh) {
    const int64_t down = kh * kernel.height.dilation - kernel.height.padding;
    const int64_t highest = ceil_div(std::max<int64_t>(top - down, 0), kernel.height.stride);
    for (int64_t kw = 0; kw < kernel.width.size; ++kw) {
      const int64_t across = kw * kernel.width.dilation - kernel.width.padding;
      const int64_t left = std::max<int64_t>(-across, 0);
      const int64_t right = std::min(windows_across, width - across);
      if (left >= right) continue;
      const int64_t tap = (plane * kernel.height.size + kh) * kernel.width.size + kw;
      RowPair pairs[max_band_rows];
      int64_t count = 0;
      for (int64_t window = highest; window < windows_down; ++window) {
        const int64_t row = window * kernel.height.stride + down;
        if (row >= bottom) break;
        pairs[count++] = {
            image + (row * width + across + left) * size,
            taps.data + ((tap * windows_down + window) * windows_across + left) * size};
      }
      if (count > 0) add_rows(images.dtype, pairs, count, right - left);
    }
  }
}

}  // namespace

void run(const kernel::Col2im& kernel, const Operands& operands) {
  constexpr int64_t band_bytes = 16384;
  const View& images = operands.out();
  const View& taps = operands.in();
  const int64_t height = images.shape[2];
  const int64_t width = images.shape[3];
  const int64_t rows = images.numel / width;
  const int64_t band =
      std::clamp<int64_t>(band_bytes / element_size(images.dtype) / width, 1, max_band_rows);
  parallel_for(rows, grain_for(taps.numel / rows), [&](int64_t begin, int64_t end) {
    while (begin < end) {
      const int64_t top = begin % height;
      const int64_t count = std::min({band, height - top, end - begin});
      sum_band(kernel, images, taps, begin / height, top, top + count);
      begin += count;
    }
  });
}

}  // namespace spool::detail::cpu
