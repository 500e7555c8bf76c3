#pragma once

// This process's part in the MPI job.
//
// Note [No hangs]
// MPI waits for ever, or moves the wrong bytes, when ranks make calls that do not match. So every
// collective begins with the same small exchange, in which each rank says what it is about to do,
// and data moves only if all said the same. Ending the program is announced in that way too. From
// the agreement until its last transfer, a collective may not throw: it stops the job instead.

#include <mpi.h>

#include <string>
#include <string_view>
#include <vector>

namespace spool::detail {

struct Job {
  int rank = 0;
  int size = 1;
  /// With one rank it is not used, and MPI need not have been started.
  MPI_Comm ranks = {};
  /// Whether MPI may be called from a second thread.
  bool allows_threads = false;
};

/// Joins the job on the first call.
const Job& job();

/// Prints the reason and ends every rank.
[[noreturn]] void stop_job(std::string_view reason);

/// A collective in progress: see Note [No hangs]. There is at most one.
class Collective {
 public:
  /// Waits for every rank to arrive, and throws on all unless they give the same `op` and `terms`.
  Collective(const char* op, const std::vector<std::string>& terms);
  Collective(const Collective&) = delete;
  Collective& operator=(const Collective&) = delete;
  ~Collective();

  /// Every rank's `values`, one after another.
  std::vector<double> gather(const std::vector<double>& values) const;
};

}  // namespace spool::detail
