#pragma once

namespace spool {

/// Sets how many threads an op on the CPU may use, for the whole process.
void set_num_threads(int count);
/// By default OMP_NUM_THREADS, or else the cores that the affinity mask and the CPU quota allow.
int get_num_threads();

}  // namespace spool
