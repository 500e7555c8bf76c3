#include <hwy/targets.h>
#include <spool/backends/cpu/backend.h>
#include <spool/backends/cpu/isa.h>
#include <spool/tensor/fail.h>

#include <cstdlib>
#include <string_view>

namespace spool::detail::cpu {
namespace {

struct InstructionSet {
  const char* name;
  /// Highway gives better targets lower bits.
  int64_t target;
};

#if HWY_ARCH_ARM_A64
constexpr InstructionSet instruction_sets[] = {{"neon", HWY_STATIC_TARGET}};
constexpr const char* instruction_set_names = "neon, which is all that spool uses on Arm";
#else
constexpr InstructionSet instruction_sets[] = {{"avx512", HWY_AVX3},
                                               {"avx2", HWY_AVX2},
                                               {"sse4", HWY_SSE4},
                                               {"portable", HWY_EMU128},
                                               {"portable", HWY_SCALAR}};
constexpr const char* instruction_set_names = "avx512, avx2, sse4 or portable";
#endif

void limit_instruction_set() {
  const char* wanted = std::getenv("SPOOL_CPU_ISA");
  if (wanted == nullptr || *wanted == '\0') return;
  for (const InstructionSet& set : instruction_sets) {
    if (std::string_view(wanted) == set.name) return hwy::DisableTargets(set.target - 1);
  }
  fail("SPOOL_CPU_ISA is '{}'; set it to {}", wanted, instruction_set_names);
}

class CpuBackend final : public Backend {
 public:
  CpuBackend() { limit_instruction_set(); }

  Allocator& allocator() override { return host_allocator(); }
  bool has(const Family& family, DType dtype) const override { return family.cpu_dtypes(dtype); }
  bool takes_channels_last_weights() const override { return false; }
  void run(const Family& family, const void* kernel, const Operands& operands) override {
    family.on_cpu(kernel, operands);
  }
  void wait() override {}
};

}  // namespace

Backend& backend() {
  static CpuBackend instance;
  return instance;
}

namespace {

int64_t dispatched_target() {
  // With one target Highway calls it directly. Asked, version 1.0.3 would deny that a processor
  // without the crypto extension has NEON.
  if constexpr (constexpr int64_t compiled = HWY_TARGETS; compiled == HWY_STATIC_TARGET) {
    return compiled;
  }
  const int64_t allowed = hwy::SupportedTargets();
  // Asking points Highway's dispatch at the machine's best, disabled or not.
  hwy::GetChosenTarget().Update(allowed);
  const int64_t usable = allowed & HWY_TARGETS;
  return usable & -usable;
}

const char* find_instruction_set() {
  backend();
  const int64_t best = dispatched_target();
  for (const InstructionSet& set : instruction_sets) {
    if (set.target == best) return set.name;
  }
  return hwy::TargetName(best);
}

}  // namespace

const char* cpu_instruction_set() {
  static const char* const name = find_instruction_set();
  return name;
}

}  // namespace spool::detail::cpu
