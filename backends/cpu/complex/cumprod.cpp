#include <spool/backends/cpu/threads/parallel.h>
#include <spool/backends/math/complex_cumprod.h>
#include <spool/tensor/dispatch.h>

#include <algorithm>

namespace spool::detail::cpu {
namespace {

/// Columns advance in strips, to read memory in order, and rows in groups, since each product waits
/// for the one before it.
template <class Z>
[[gnu::flatten]] void run_lines(const math::CumprodLines<Z> lines, int64_t begin, int64_t end) {
  constexpr int64_t strip = 256;
  constexpr int64_t group = 4;
  while (lines.step > 1 && begin < end) {
    const int64_t width = std::min({strip, end - begin, lines.step - begin % lines.step});
    lines.template run<strip>(begin, width);
    begin += width;
  }
  for (; begin + group <= end; begin += group)
    lines.template run<group>(begin, group, lines.length);
  for (; begin < end; ++begin) lines(begin);
}

}  // namespace

void run(const kernel::ComplexCumprod& kernel, const Operands& operands) {
  dispatch<ComplexTypes>(operands.op, operands.in().dtype, [&]<class Z>() {
    const math::CumprodLines<Z> lines(kernel, operands);
    parallel_for(lines.count, grain_for(lines.length),
                 [&](int64_t begin, int64_t end) { run_lines(lines, begin, end); });
  });
}

}  // namespace spool::detail::cpu
