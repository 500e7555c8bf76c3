// Gather: see Note [Indexed operands].

#include <spool/backends/cpu/index/walk.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/backends/kernels/indexing.h>
#include <spool/tensor/dispatch.h>
#include <spool/tensor/rounding.h>

#include <algorithm>

namespace spool::detail::cpu {

void run(const kernel::Gather& kernel, const Operands& operands) {
  const View& out = operands.out();
  const Lookup lookup(operands, 1, operands.in(), kernel.wrap_negative);
  const View* const views[] = {&out, &lookup.rest(), &lookup.places()};
  const LoopPlan<3> plan(out.shape, views);
  const Origins origins(out, lookup);
  const auto gather = [](const LoopPlan<3>& part, int64_t begin, int64_t end, const Origins& from) {
    if (has_packed_rows(part)) return walk_rows<plain>(part, begin, end, from, copy_rows);
    dispatch_bits(from.dtype, [&]<class T>() {
      walk<T>(part, begin, end, from, [](T& element, T entry) { element = entry; });
    });
  };
  const int64_t width =
      out.numel < parallel_grain ? plan.sizes[0] : strip_width(plan, lookup.choices(), out.dtype);
  if (width == plan.sizes[0]) {
    return parallel_for(out.numel, parallel_grain,
                        [&](int64_t begin, int64_t end) { gather(plan, begin, end, origins); });
  }
  // The threads share the runs of all the strips.
  const int64_t runs = plan.count_from(1);
  parallel_for(
      ceil_div(plan.sizes[0], width) * runs, grain_for(width), [&](int64_t begin, int64_t end) {
        LoopPlan<3> strip = plan;
        for (int64_t number = begin / runs; number * runs < end; ++number) {
          const int64_t columns = strip.sizes[0] = std::min(width, plan.sizes[0] - number * width);
          gather(strip, std::max<int64_t>(begin - number * runs, 0) * columns,
                 std::min(end - number * runs, runs) * columns,
                 origins.moved(plan.strides[0], number * width));
        }
      });
}

}  // namespace spool::detail::cpu
