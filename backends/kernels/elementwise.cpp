#include <spool/backends/kernels/elementwise.h>
#include <spool/backends/math/formulas.h>

#include <algorithm>
#include <cmath>

namespace spool::detail::kernel {

NanSource nan_source(const Map& map) {
  const auto is_nan = [](const Scalar& constant) {
    const auto z = constant.to<Complex<double>>();
    return std::isnan(z.re) || std::isnan(z.im);
  };
  if (std::none_of(std::begin(map.constants), std::end(map.constants), is_nan))
    return NanSource::none;
  // As in masked_fill(x, mask, NAN), which marks values as missing.
  return map.formula == formula::id<formula::Where> ? NanSource::requested : NanSource::constant;
}

}  // namespace spool::detail::kernel
