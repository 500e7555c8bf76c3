// kernel::Variate and kernel::LogGammaSlope: a thread for each element.

#include <spool/backends/cuda/kernels/threads.h>
#include <spool/backends/cuda/runtime/registry.h>
#include <spool/backends/math/variates.h>

namespace spool::detail::gpu {
namespace {

struct VariateKernel {
  kernel::Variate draw;
  double* out;
  const double* parameters;

  SPOOL_DEVICE void operator()(int64_t i) const {
    out[i] = variates::element(draw, parameters[i], i);
  }
};

struct LogGammaSlopeKernel {
  double* out;
  const double* concentrations;
  const double* draws;
  const double* digammas;

  SPOOL_DEVICE void operator()(int64_t i) const {
    out[i] = variates::log_gamma_slope(concentrations[i], draws[i], digammas[i]);
  }
};

}  // namespace

void run(OpContext& context, const kernel::Variate& draw, const Operands& operands) {
  const View& out = operands.out();
  launch_threads(context, out.numel,
                 VariateKernel{draw, out.as<double>(), operands.in().as<double>()});
}

void run(OpContext& context, const kernel::LogGammaSlope&, const Operands& operands) {
  const View& out = operands.out();
  launch_threads(context, out.numel,
                 LogGammaSlopeKernel{out.as<double>(), operands.in(0).as<double>(),
                                     operands.in(1).as<double>(), operands.in(2).as<double>()});
}

const Registration<kernel::Variate, run> variate_registration;
const Registration<kernel::LogGammaSlope, run> log_gamma_slope_registration;

}  // namespace spool::detail::gpu
