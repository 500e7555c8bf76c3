// clang passes wide vectors otherwise than libmvec expects, so this is compiled by clang even when
// the library is not.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tests/backends/cpu/clang/libmvec.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <spool/backends/cpu/simd/math-inl.h>

#include <cstdio>
#include <cstdlib>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

template <class T>
bool is_right_for() {
  const Tag<T> d;
  HWY_ALIGN T powers[hn::MaxLanes(d)];
  HWY_ALIGN T logs[hn::MaxLanes(d)];
  hn::Store(vector_pow(hn::Iota(d, 2), hn::Set(d, 3)), d, powers);
  hn::Store(vector_log(hn::Iota(d, 2)), d, logs);
  bool right = true;
  for (size_t i = 0; i < hn::Lanes(d); ++i) {
    const auto x = static_cast<double>(i + 2);
    right &= std::abs(powers[i] / (x * x * x) - 1) < 1e-6 && std::abs(logs[i] - std::log(x)) < 1e-6;
  }
  return right;
}

bool is_right() { return is_right_for<float>() && is_right_for<double>(); }

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {

HWY_EXPORT(is_right);

bool is_right_on(int64_t target) {
  hwy::SetSupportedTargetsForTest(target);
  return HWY_DYNAMIC_DISPATCH(is_right)();
}

}  // namespace spool::detail::cpu

int main() {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    const bool right = spool::detail::cpu::is_right_on(target);
    std::printf("%s: %s\n", hwy::TargetName(target), right ? "right" : "wrong");
    if (!right) return EXIT_FAILURE;
  }
}
#endif
