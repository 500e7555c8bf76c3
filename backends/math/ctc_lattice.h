#pragma once

// The recursions of kernel::Ctc, one state at a time.

#include <spool/backends/kernels/ctc.h>
#include <spool/backends/math/scalar_math.h>

#include <cmath>
#include <cstdint>

namespace spool::detail::math {

template <class T>
class CtcLattice {
 public:
  CtcLattice(const kernel::Ctc& kernel, const Operands& operands)
      : steps(operands.in(0).shape[0]),
        samples(operands.in(0).shape[1]),
        states(operands.in(0).shape[2]),
        scores_(operands.in(0).as<T>()),
        labels_(operands.in(1).as<int64_t>()),
        lengths_(operands.in(2).as<int64_t>()),
        alphas_(
            (kernel.pass == kernel::Pass::forward ? operands.out(1) : operands.in(3)).as<double>()),
        out_(operands.out(0).as<T>()) {}

  /// It needs the alphas of the step before.
  SPOOL_HOST_DEVICE void write_alpha(int64_t t, int64_t n, int64_t s) const {
    const bool can_finish =
        t < steps_of(n) && s < states_of(n) && states_of(n) - s <= 2 * (steps_of(n) - t);
    alphas_[at(t, n, s)] = can_finish ? incoming(t, n, s) + scores_[at(t, n, s)] : impossible;
  }

  /// The alignments that could go on to the last blank are the whole ones.
  SPOOL_HOST_DEVICE void write_loss(int64_t n) const {
    out_[n] = static_cast<T>(-incoming(steps_of(n), n, states_of(n) - 1));
  }

  /// It needs the occupancies of the step after, which pass back to the states that lead there.
  SPOOL_HOST_DEVICE void write_occupancy(int64_t t, int64_t n, int64_t s) const {
    const double alpha = alphas_[at(t, n, s)];
    T occupancy = 0;
    if (alpha != impossible && t + 1 == steps_of(n)) {
      occupancy = ratio(alpha, incoming(t + 1, n, states_of(n) - 1));
    } else if (alpha != impossible) {
      for (int64_t next = s; next <= s + 2 && next < states_of(n); ++next) {
        const int64_t i = at(t + 1, n, next);
        if (out_[i] == 0 || (next == s + 2 && !may_skip_to(n, next))) continue;
        occupancy += out_[i] * ratio(alpha, alphas_[i] - scores_[i]);
      }
    }
    out_[at(t, n, s)] = occupancy < negligible ? 0 : occupancy;
  }

  int64_t steps, samples, states;

 private:
  static constexpr double impossible = -infinity<double>;
  /// Smaller shares would lead to subnormal numbers, which are slow.
  static constexpr T negligible = sizeof(T) == 4 ? T{1e-18F} : static_cast<T>(1e-150);

  SPOOL_HOST_DEVICE int64_t at(int64_t t, int64_t n, int64_t s) const {
    return (t * samples + n) * states + s;
  }
  SPOOL_HOST_DEVICE int64_t steps_of(int64_t n) const { return lengths_[2 * n]; }
  SPOOL_HOST_DEVICE int64_t states_of(int64_t n) const { return lengths_[2 * n + 1]; }
  SPOOL_HOST_DEVICE bool may_skip_to(int64_t n, int64_t s) const {
    return s >= 2 && labels_[n * states + s] != labels_[n * states + s - 2];
  }

  /// exp(part - whole), where the difference needs no more than the precision of T.
  SPOOL_HOST_DEVICE static T ratio(double part, double whole) {
    constexpr double lowest = sizeof(T) == 4 ? -41 : -345;
    return part - whole < lowest ? 0 : std::exp(static_cast<T>(part - whole));
  }

  /// The log-probability of the alignments before step `t` that may go on to state `s`.
  SPOOL_HOST_DEVICE double incoming(int64_t t, int64_t n, int64_t s) const {
    if (t == 0) return s < 2 ? 0 : impossible;
    const double* before = alphas_ + at(t - 1, n, s);
    double peak = before[0];
    const auto keep_larger = [&](double other) {
      const double smaller = other > peak ? peak : other;
      peak = other > peak ? other : peak;
      return smaller;
    };
    const double second = keep_larger(s > 0 ? before[-1] : impossible);
    const double third = keep_larger(may_skip_to(n, s) ? before[-2] : impossible);
    if (second == impossible && third == impossible) return peak;
    return peak + std::log(1 + ratio(second, peak) + ratio(third, peak));
  }

  const T* scores_;
  const int64_t *labels_, *lengths_;
  double* alphas_;
  T* out_;
};

}  // namespace spool::detail::math
