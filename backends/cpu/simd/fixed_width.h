#pragma once

// Include this before Highway in a file that keeps arrays of vectors. SVE's sizeless types cannot
// make an array, so NEON serves there.

#ifdef __aarch64__
#undef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
#endif
