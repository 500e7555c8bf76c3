// Wraps MPI_Test, through MPI's profiling interface, to see when a rank is waiting.

#include <mpi.h>

#include "support.h"

namespace {

/// Runs whenever a poll finds its request unfinished.
std::function<void()> on_unfinished_poll;

}  // namespace

int MPI_Test(MPI_Request* request, int* done, MPI_Status* status) {
  const int result = PMPI_Test(request, done, status);
  if (*done == 0 && on_unfinished_poll) on_unfinished_poll();
  return result;
}

// The last rank enters only after every other has reported either that it keeps polling inside the
// barrier, or that it has left.
TEST_CASE("barrier waits for the last rank") {
  if (ranks() == 1) {
    MESSAGE("skipped: it takes two ranks");
    return;
  }
  constexpr int enough_polls = 100;
  const auto last = static_cast<int>(ranks() - 1);
  int polls = 0;
  if (rank() == last) {
    for (int other = 0; other < last; ++other) {
      MPI_Recv(&polls, 1, MPI_INT, other, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      CHECK(polls == enough_polls);
    }
    dist::barrier();
    return;
  }
  const auto report = [&] { MPI_Send(&polls, 1, MPI_INT, last, 0, MPI_COMM_WORLD); };
  on_unfinished_poll = [&] {
    if (++polls == enough_polls) report();
  };
  dist::barrier();
  on_unfinished_poll = nullptr;
  if (polls < enough_polls) report();
}
