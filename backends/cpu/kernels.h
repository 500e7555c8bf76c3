#pragma once

#include <spool/backends/backend.h>

namespace spool::detail::cpu {

Backend& backend();

// One for each family, defined in the file of that name.
#define SPOOL_DECLARE(Family) void run(const kernel::Family& kernel, const Operands& operands);
SPOOL_KERNEL_FAMILIES(SPOOL_DECLARE)
#undef SPOOL_DECLARE

}  // namespace spool::detail::cpu
