#pragma once

// What Highway's current target has. These are macros, since the target changes as a file is
// compiled again. On 64-bit Arm the only target is NEON, whose names vary by Highway's version.

/// AVX2, AVX-512 and NEON, which the kernels are tuned for. They fuse a multiply with an add, and
/// convert float16 in hardware. Elsewhere Highway's conversion mishandles infinities and NaN.
#define SPOOL_IS_TUNED_TARGET (HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64)

/// The others have 16 vector registers.
#define SPOOL_HAS_32_REGISTERS (HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64)

/// Whether a vector has several lanes in one register, and a size that can be declared.
#define SPOOL_HAS_VECTORS                                                        \
  (HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128 && !HWY_HAVE_SCALABLE && \
   HWY_MAX_BYTES <= 64)
