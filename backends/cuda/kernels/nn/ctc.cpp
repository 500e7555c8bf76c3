// kernel::Ctc, with a launch for each step and a thread for each state.

#include <spool/backends/cuda/kernels/elements.h>
#include <spool/backends/cuda/runtime/registry.h>
#include <spool/backends/math/ctc_lattice.h>

namespace spool::detail::gpu {
namespace {

template <class T>
struct CtcStep {
  math::CtcLattice<T> lattice;
  int64_t step;
  bool is_forward;

  SPOOL_DEVICE void operator()(int64_t i) const {
    if (is_forward) {
      lattice.write_alpha(step, i / lattice.states, i % lattice.states);
    } else {
      lattice.write_occupancy(step, i / lattice.states, i % lattice.states);
    }
  }
};

template <class T>
struct CtcLosses {
  math::CtcLattice<T> lattice;

  SPOOL_DEVICE void operator()(int64_t sample) const { lattice.write_loss(sample); }
};

}  // namespace

void run(OpContext& context, const kernel::Ctc& ctc, const Operands& operands) {
  dispatch<TypeSet<float, double>>(operands.op, operands.in().dtype, [&]<class T>() {
    const math::CtcLattice<T> lattice(ctc, operands);
    const bool is_forward = ctc.pass == kernel::Pass::forward;
    for (int64_t i = 0; i < lattice.steps; ++i) {
      launch_threads(context, lattice.samples * lattice.states,
                     CtcStep<T>{lattice, is_forward ? i : lattice.steps - 1 - i, is_forward});
    }
    if (is_forward) launch_threads(context, lattice.samples, CtcLosses<T>{lattice});
  });
}

const Registration<kernel::Ctc, run> ctc_registration;

}  // namespace spool::detail::gpu
