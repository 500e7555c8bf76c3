#include <spool/backends/cpu/threads/parallel.h>
#include <spool/backends/math/ctc_lattice.h>
#include <spool/tensor/dispatch.h>

namespace spool::detail::cpu {
namespace {

template <class T>
void forward(const math::CtcLattice<T> lattice, int64_t n) {
  for (int64_t t = 0; t < lattice.steps; ++t) {
    for (int64_t s = 0; s < lattice.states; ++s) lattice.write_alpha(t, n, s);
  }
  lattice.write_loss(n);
}

template <class T>
void backward(const math::CtcLattice<T> lattice, int64_t n) {
  for (int64_t t = lattice.steps - 1; t >= 0; --t) {
    for (int64_t s = 0; s < lattice.states; ++s) lattice.write_occupancy(t, n, s);
  }
}

}  // namespace

void run(const kernel::Ctc& kernel, const Operands& operands) {
  dispatch<TypeSet<float, double>>(operands.op, operands.in().dtype, [&]<class T>() {
    const math::CtcLattice<T> lattice(kernel, operands);
    const auto pass = kernel.pass == kernel::Pass::forward ? forward<T> : backward<T>;
    parallel_for(lattice.samples, grain_for(16 * lattice.steps * lattice.states),
                 [&](int64_t begin, int64_t end) {
                   for (int64_t n = begin; n < end; ++n) pass(lattice, n);
                 });
  });
}

}  // namespace spool::detail::cpu
