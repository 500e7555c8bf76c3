#include <doctest/doctest.h>
#include <spool/backends/cpu/elementwise/row_kernel.h>
#include <spool/backends/cpu/isa.h>
#include <spool/backends/math/formulas.h>

#include <map>
#include <string>

using namespace spool::detail;

// Otherwise the variants of this suite could all be running the machine's best.
TEST_CASE("the kernels that run are those of the instruction set that is named") {
  const std::map<std::string, int64_t> float_lanes = {
      {"avx512", 16}, {"avx2", 8}, {"sse4", 4}, {"portable", 1}};
  const auto named = float_lanes.find(cpu::cpu_instruction_set());
  const int64_t lanes = cpu::row_kernel(formula::id<formula::Exp>, spool::float32).lanes;
  if (named != float_lanes.end()) {
    CHECK(lanes == named->second);
  } else {
    MESSAGE("skipped: the width of this instruction set is not known");
  }
}
