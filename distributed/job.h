#pragma once

// This process's part in the MPI job.
//
// Note [No hangs]
// MPI hangs, or moves the wrong bytes, when ranks make calls that do not match. So every collective
// begins with a handshake: each rank sends a signature of its call, and data moves only if all the
// signatures match. A rank that exits sends one too. Between the handshake and its last transfer, a
// collective may not throw: it aborts the job instead.

#include <mpi.h>

#include <cstddef>
#include <cstdint>
#include <exception>
#include <string>
#include <string_view>
#include <vector>

namespace spool::detail {

struct MpiJob {
  int rank = 0;
  int size = 1;
  /// The communicator. With one rank it is not used, and MPI need not have been started.
  MPI_Comm ranks = {};
  /// Whether MPI may be called from a second thread.
  bool allows_threads = false;
};

/// Initialises MPI on the first call.
const MpiJob& job();

/// Prints the reason and ends every rank.
[[noreturn]] void stop_job(std::string_view reason);

/// Runs the part of a collective for which the other ranks wait: see Note [No hangs].
template <class Work>
void complete_or_stop(const char* op, const Work& work) {
  try {
    work();
  } catch (const std::exception& error) {
    if (job().size == 1) throw;
    stop_job(std::string(op) + " cannot be completed: " + error.what());
  } catch (...) {
    if (job().size == 1) throw;
    stop_job(std::string(op) + " cannot be completed: something threw");
  }
}

/// Stops the job as the program ends, if another rank gave another `fingerprint` for the weights of
/// the DataParallel with this `number`.
void compare_at_end(uint64_t number, uint64_t fingerprint);

/// A collective in progress: see Note [No hangs]. There is at most one.
class Collective {
 public:
  /// Waits for every rank to arrive, and throws on all unless they give the same `op` and `terms`.
  Collective(const char* op, const std::vector<std::string>& terms);
  Collective(const Collective&) = delete;
  Collective& operator=(const Collective&) = delete;
  ~Collective();

  /// Every rank's `values`, one after another. Each must give as many.
  template <class T>
  std::vector<T> gather(const std::vector<T>& values) const {
    std::vector<T> all(values.size() * job().size);
    gather_bytes(values.data(), values.size() * sizeof(T), all.data());
    return all;
  }

 private:
  static void gather_bytes(const void* own, size_t bytes, void* all);
};

}  // namespace spool::detail
