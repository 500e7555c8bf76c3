#include <spool/backends/cpu/threads/parallel.h>
#include <spool/backends/math/complex_cumprod.h>
#include <spool/tensor/dispatch.h>

namespace spool::detail::cpu {

void run(const kernel::ComplexCumprod& kernel, const Operands& operands) {
  dispatch<ComplexTypes>(operands.op, operands.out().dtype, [&]<class Z>() {
    const math::CumprodLines<Z> lines(kernel, operands);
    parallel_for(lines.count, grain_for(lines.length), [&](int64_t begin, int64_t end) {
      while (begin < end) {
        begin += lines.step == 1 ? lines.template run<1>(begin, end)
                                 : lines.template run<256>(begin, end);
      }
    });
  });
}

}  // namespace spool::detail::cpu
