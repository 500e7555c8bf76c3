#pragma once

// The differential test: in place of a row's fixed checks, seeded random calls (random_call.h) at
// sizes that reach the tuned kernels. A test program takes these arguments for it:
//
//   --differential=SEED   runs it
//   --soak                with more and larger calls
//   --call=N              makes only that call of each test case, as a failure's report says

#include "tests/support/op_table.h"

namespace spool::test {

/// Runs doctest, as the differential test if the arguments ask for it. Returns the exit status.
int run_tests(int argc, char** argv);

bool is_differential_run();

/// Fails a test case whose rows the differential test would skip.
void require_op_rows();

/// Random calls of a row that draws nothing itself, on its samples with other sizes.
void check_resized_samples(const Row& row);

}  // namespace spool::test
