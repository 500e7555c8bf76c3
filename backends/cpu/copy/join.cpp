// The Join kernel. It takes a band of rows at a time, which stays in the cache until every input
// has written its part.

#include <spool/backends/cpu/copy/move.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/backends/kernels/join.h>
#include <spool/backends/math/loop_plan.h>

#include <algorithm>

namespace spool::detail::cpu {

void run(const kernel::Join& kernel, const Operands& operands) {
  constexpr int most = kernel::Join::max_inputs + 1;
  constexpr int64_t band_bytes = 16384;
  const auto count = static_cast<int64_t>(operands.input_count);
  const View& out = operands.out();
  const View* views[most] = {&out};
  std::copy_n(operands.inputs, count, views + 1);
  Shape outer = out.shape;
  outer[kernel.axis] = 1;
  const LoopPlan<most> plan(outer, views);

  const int64_t size = element_size(out.dtype);
  const int64_t width = out.shape[kernel.axis];
  const int64_t band = std::max<int64_t>(band_bytes / size / width, 1);
  // Single columns are collected side by side, and then interleaved by one transpose.
  const bool interleaves = std::all_of(views + 1, views + 1 + count,
                                       [&](const View* in) { return in->shape[kernel.axis] == 1; });

  parallel_for(plan.count_from(0), grain_for(width), [&](int64_t begin, int64_t end) {
    alignas(64) std::byte columns[band_bytes];
    while (begin < end) {
      const int64_t rows = std::min({band, end - begin, plan.sizes[0] - begin % plan.sizes[0]});
      int64_t offsets[most];
      plan.locate(0, begin, offsets);
      const auto block_of = [&](int64_t k) {
        return Block{views[k]->data + offsets[k] * size, out.dtype, plan.strides[0][k],
                     views[k]->strides[kernel.axis]};
      };
      const Block collected{columns, out.dtype, 1, rows};
      const Block whole = interleaves ? collected : block_of(0);
      // Wide inputs go first: they fetch the band in order, which the hardware can prefetch.
      for (const bool is_wide : {true, false}) {
        Block target = whole;
        for (int64_t k = 1; k <= count; ++k) {
          const int64_t length = views[k]->shape[kernel.axis];
          if (length > 0 && (length * count >= width) == is_wide)
            move_block(target, block_of(k), rows, length);
          target.data += length * target.column_stride * size;
        }
      }
      if (interleaves) move_block(block_of(0), collected, rows, width);
      begin += rows;
    }
  });
}

}  // namespace spool::detail::cpu
