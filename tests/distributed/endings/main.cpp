// Jobs in which rank 1 fails. The argument says how, and CMakeLists.txt gives the expected output.

#include <fcntl.h>
#include <mpi.h>
#include <spool/autograd/hooks.h>
#include <spool/distributed/distributed.h>
#include <spool/nn/layers/layers.h>
#include <spool/nn/module.h>
#include <spool/nn/optim/optim.h>
#include <spool/ops/creation.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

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
    // By then the first buckets are in flight.
    if (is_faulty && in_backward) x.register_hook([&](const sp::Tensor&) { in_backward(); });
    parallel.backward(net(x).mean(), 4);
  }
}

/// One step, after which rank 1 has other weights: from another learning rate, or from a load.
void end_with_different_weights(bool by_rate) {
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

/// The child inherits the launcher's variables, but is not a rank.
void start_a_program(const std::string& program) {
  if (dist::get_rank() == 1 && std::system(("'" + program + "' child").c_str()) != 0) throw_error();
  dist::barrier();
}

/// Reads the launcher's variables, so as not to start MPI.
int launched_rank() {
  const char* rank = std::getenv("PMIX_RANK");
  if (rank == nullptr) rank = std::getenv("PMI_RANK");
  return rank != nullptr ? std::atoi(rank) : 0;
}

/// Opens the named pipe from rank 1 to `reader`. It blocks until the other end is opened too.
int open_pipe_to(int reader, int mode) {
  const std::filesystem::path path =
      std::filesystem::temp_directory_path() /
      ("spool-ending-" + std::to_string(getppid()) + "-" + std::to_string(reader));
  mkfifo(path.c_str(), 0600);
  const int end = open(path.c_str(), mode | O_CLOEXEC);
  if (end < 0) throw std::runtime_error("cannot open " + path.string());
  if (mode == O_RDONLY) std::filesystem::remove(path);
  return end;
}

/// Rank 1's ends of the pipes. They close when it starts MPI or when its process ends.
std::array write_ends = {-1, -1};

/// Rank 1 leaves main before any rank has started MPI.
void return_at_once() {
  if (launched_rank() == 1) {
    write_ends = {open_pipe_to(0, O_WRONLY), open_pipe_to(2, O_WRONLY)};
    return;
  }
  char byte = 0;
  if (read(open_pipe_to(launched_rank(), O_RDONLY), &byte, 1) == 0) dist::barrier();
}

}  // namespace

// Wrapped through MPI's profiling interface. It waits for all ranks, so the others must go on.
int MPI_Init_thread(int* argc, char*** argv, int required, int* provided) {
  for (const int end : write_ends) {
    if (end >= 0) close(end);
  }
  return PMPI_Init_thread(argc, argv, required, provided);
}

int main(int argc, char** argv) {
  const std::string_view ending = argc > 1 ? argv[1] : "";
  if (ending == "other_shape") dist::all_reduce(sp::ones({dist::get_rank() == 1 ? 3 : 2}));
  if (ending == "throws") train(throw_error, {});
  if (ending == "exits_in_backward") train({}, [] { std::exit(0); });
  if (ending == "returns_early" && dist::get_rank() != 1) dist::barrier();
  if (ending == "returns_at_once") return_at_once();
  if (ending == "last_step_differs") end_with_different_weights(true);
  if (ending == "loads_after_training") end_with_different_weights(false);
  if (ending == "starts_a_program") start_a_program(argv[0]);
  if (ending == "child") std::printf("the child is 1 of %" PRId64 "\n", dist::get_world_size());
  if (ending.starts_with("own_mpi")) run_with_own_mpi(ending != "own_mpi");
  try {
    if (ending == "throws_and_catches") train(throw_error, {});
    if (ending == "throws_in_backward") train({}, throw_error);
  } catch (const std::exception& error) {
    // It returns 0, so mpirun sees no failure.
    std::fprintf(stderr, "error: %s\n", error.what());
  }
}
