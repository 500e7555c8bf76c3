#include <doctest/doctest.h>
#include <spool/backends/cpu/convolution/narrow_groups.h>
#include <spool/backends/cpu/convolution/panels.h>
#include <spool/backends/cpu/elementwise/row_kernel.h>
#include <spool/backends/cpu/gemm/gemm.h>
#include <spool/backends/cpu/isa.h>
#include <spool/backends/math/formulas.h>

#include <map>
#include <string>

using namespace spool::detail;

// Otherwise the variants of this suite could all be running the machine's best.
TEST_CASE("the kernels that run are those of the instruction set that is named") {
  const std::map<std::string, int64_t> float_lanes = {
      {"avx512", 16}, {"avx2", 8}, {"sse4", 4}, {"neon", 4}, {"portable", 1}};
  const auto named = float_lanes.find(cpu::cpu_instruction_set());
  const int64_t lanes = cpu::row_kernel(formula::id<formula::Exp>, spool::float32).lanes;
  if (named != float_lanes.end()) {
    CHECK(lanes == named->second);
  } else {
    MESSAGE("skipped: the width of this instruction set is not known");
  }
}

TEST_CASE("AVX2, AVX-512 and NEON get spool's own products and convolutions, and float16 vectors") {
  const std::string set = cpu::cpu_instruction_set();
#ifdef __aarch64__
  REQUIRE(set == "neon");
#endif
  const bool is_tuned = set == "avx2" || set == "avx512" || set == "neon";
  constexpr int64_t n = 512;
  const cpu::Gemm<float> product = {n, n, n, {nullptr, n, 1}, {nullptr, n, 1}, nullptr, n};
  CHECK((cpu::fused_depth(product) > 0) == is_tuned);
  CHECK((cpu::float_lanes() >= cpu::fewest_packing_lanes) == is_tuned);
  if (!is_tuned) return;
  cpu::AxisPhase window = {};
  window.taps = 3;
  window.tap_step = window.source_step = 1;
  CHECK((cpu::depthwise_kernels(window).correlate != nullptr));
  CHECK(cpu::vector_kernel(formula::id<formula::Add>, spool::float16).lanes ==
        2 * cpu::float_lanes());
}
