#pragma once

#include <spool/backends/backend.h>

namespace spool::detail::cpu {

/// The first call applies SPOOL_CPU_ISA, so it comes before any kernel.
Backend& backend();

}  // namespace spool::detail::cpu
