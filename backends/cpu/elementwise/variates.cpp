#include <spool/backends/cpu/threads/parallel.h>
#include <spool/backends/math/variates.h>

namespace spool::detail::cpu {
namespace {

template <class Element>
void fill_with(const View& out, const Element& element) {
  parallel_for(out.numel, grain_for(variate_cost), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) out.as<double>()[i] = element(i);
  });
}

}  // namespace

void run(const kernel::Variate& draw, const Operands& operands) {
  const double* parameters = operands.in().as<double>();
  fill_with(operands.out(), [&](int64_t i) { return variates::element(draw, parameters[i], i); });
}

void run(const kernel::LogGammaSlope&, const Operands& operands) {
  const double* concentrations = operands.in(0).as<double>();
  const double* draws = operands.in(1).as<double>();
  const double* digammas = operands.in(2).as<double>();
  fill_with(operands.out(), [&](int64_t i) {
    return variates::log_gamma_slope(concentrations[i], draws[i], digammas[i]);
  });
}

}  // namespace spool::detail::cpu
