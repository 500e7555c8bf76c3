#pragma once

namespace spool::detail::cpu {

/// The instruction set that the kernels use: "avx512", "avx2", "sse4", "neon", "portable", or
/// Highway's name for another. It is the machine's best, unless the variable SPOOL_CPU_ISA names a
/// lesser one.
const char* cpu_instruction_set();

}  // namespace spool::detail::cpu
