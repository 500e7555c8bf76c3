// Jobs in which rank 1 goes wrong. The argument says how, and CMakeLists.txt what must come of it.

#include <mpi.h>
#include <spool/autograd/hooks.h>
#include <spool/distributed/distributed.h>
#include <spool/nn/layers/layers.h>
#include <spool/nn/module.h>
#include <spool/nn/optim/optim.h>
#include <spool/ops/creation.h>

#include <chrono>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <string>
#include <string_view>
#include <thread>

namespace sp = spool;
namespace dist = spool::distributed;

namespace {

using Fault = std::function<void()>;

void throw_error() { throw std::runtime_error("bad sample"); }

void train(const Fault& in_forward, const Fault& in_backward) {
  sp::nn::Linear net(3, 2);
  dist::DataParallel parallel(net, {.bucket_cap_mb = 0});
  for (int step = 0; step < 4; ++step) {
    const bool is_faulty = step == 2 && dist::get_rank() == 1;
    const sp::Tensor x = sp::ones({4, 3}, {.requires_grad = true}).exp();
    if (is_faulty && in_forward) in_forward();
    // By then the first buckets are on their way.
    if (is_faulty && in_backward) x.register_hook([&](const sp::Tensor&) { in_backward(); });
    parallel.backward(net(x).mean(), 4);
  }
}

/// One step, after which rank 1 has other weights: by its rate, or by its own choice.
void end_apart(bool by_rate) {
  sp::nn::Linear net(3, 2);
  dist::DataParallel parallel(net);
  const bool is_odd = dist::get_rank() == 1;
  sp::optim::SGD optimizer(sp::nn::parameters(net), {.lr = is_odd && by_rate ? 0.2 : 0.1});
  parallel.backward(net(sp::ones({4, 3})).mean(), 4);
  optimizer.step();
  if (is_odd && !by_rate) sp::nn::load_state_dict(net, sp::nn::state_dict(sp::nn::Linear(3, 2)));
  std::puts("trained");
}

void run_with_own_mpi(bool leaves_early) {
  MPI_Init(nullptr, nullptr);
  train({}, {});
  std::printf("the sum is %d\n", dist::all_reduce(sp::ones({})).item<int>());
  if (!leaves_early || dist::get_rank() != 1) dist::barrier();
  MPI_Finalize();
}

/// The child inherits the launcher's variables, but is no rank.
void start_a_program(const std::string& program) {
  if (dist::get_rank() == 1 && std::system(("'" + program + "' child").c_str()) != 0) throw_error();
  dist::barrier();
}

/// Without starting MPI.
bool is_rank_1() {
  const char* rank = std::getenv("PMIX_RANK");
  if (rank == nullptr) rank = std::getenv("PMI_RANK");
  return rank != nullptr && std::string_view(rank) == "1";
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view ending = argc > 1 ? argv[1] : "";
  if (ending == "other_shape") dist::all_reduce(sp::ones({dist::get_rank() == 1 ? 3 : 2}));
  if (ending == "throws") train(throw_error, {});
  if (ending == "exits_in_backward") train({}, [] { std::exit(0); });
  if (ending == "returns_early" && dist::get_rank() != 1) dist::barrier();
  if (ending == "returns_at_once" && !is_rank_1()) {
    std::this_thread::sleep_for(std::chrono::milliseconds(500));
    dist::barrier();
  }
  if (ending == "last_step_differs") end_apart(true);
  if (ending == "loads_after_training") end_apart(false);
  if (ending == "starts_a_program") start_a_program(argv[0]);
  if (ending == "child") std::printf("the child is 1 of %" PRId64 "\n", dist::get_world_size());
  if (ending.starts_with("own_mpi")) run_with_own_mpi(ending != "own_mpi");
  try {
    if (ending == "throws_and_catches") train(throw_error, {});
    if (ending == "throws_in_backward") train({}, throw_error);
  } catch (const std::exception& error) {
    // It returns 0, so mpirun sees nothing amiss.
    std::fprintf(stderr, "error: %s\n", error.what());
  }
}
