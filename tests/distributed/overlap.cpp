// Wraps two of MPI's functions, through its profiling interface, to see when gradients are in
// flight.

#include <mpi.h>

#include <atomic>

#include "support.h"

namespace {

std::atomic<int> reductions_started = 0;
std::atomic<int> reductions_finished = 0;

}  // namespace

int MPI_Iallreduce(const void* from, void* into, int count, MPI_Datatype type, MPI_Op op,
                   MPI_Comm ranks, MPI_Request* request) {
  ++reductions_started;
  return PMPI_Iallreduce(from, into, count, type, op, ranks, request);
}

int MPI_Testall(int count, MPI_Request* requests, int* done, MPI_Status* statuses) {
  const int status = PMPI_Testall(count, requests, done, statuses);
  if (*done != 0) {
    reductions_finished = reductions_started.load();
    reductions_finished.notify_all();
  }
  return status;
}

TEST_CASE("the first bucket is summed while backward is still running") {
  if (ranks() == 1) {
    MESSAGE("skipped: it takes two ranks");
    return;
  }
  sp::nn::Sequential net(sp::nn::Linear(512, 512), sp::nn::Linear(512, 512));
  dist::DataParallel parallel(net);
  const auto loss_with_hook = [&](const std::function<void()>& before_first_layer) {
    const std::vector<sp::Tensor> p = sp::nn::parameters(net);
    const sp::Tensor hidden = sp::linear(sp::ones({2, 512}), p[0], p[1]);
    hidden.register_hook([=](const sp::Tensor&) { before_first_layer(); });
    return sp::linear(hidden, p[2], p[3]).mean();
  };

  reductions_started = reductions_finished = 0;
  parallel.accumulate(loss_with_hook([] {}), 2);
  CHECK(reductions_started == 0);

  parallel.backward(loss_with_hook([] {
                      CHECK(reductions_started == 1);
                      // Backward is blocked here, so this returns only if another thread finishes
                      // the sum.
                      reductions_finished.wait(0);
                      CHECK(reductions_finished == 1);
                      check_refused("still under way", dist::barrier);
                    }),
                    2);
  CHECK(reductions_finished == 2);
}
