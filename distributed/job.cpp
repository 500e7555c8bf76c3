#include <fmt/format.h>
#include <spool/distributed/job.h>
#include <spool/runtime/runtime.h>
#include <spool/tensor/fail.h>
#include <spool/tensor/platform.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <thread>

namespace spool::detail {
namespace {

constexpr const char* exit_op = "the end of the program";

// A program may ask for its rank during static initialisation.
constinit MpiJob this_job;
bool owns_mpi = false;
bool is_finalized = false;
std::atomic<const char*> op_in_progress = nullptr;
const pid_t own_pid = getpid();

/// Set once a rank has joined, since the programs that it starts inherit its launcher's variables.
constexpr const char* rank_pid_variable = "SPOOL_RANK_PROCESS";

/// Open MPI sets the first; srun and other launchers set one of the others.
bool was_launched() {
  const char* joined = std::getenv(rank_pid_variable);
  if (joined != nullptr && std::atol(joined) != getpid()) return false;
  return std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr || std::getenv("PMIX_RANK") != nullptr ||
         std::getenv("PMI_RANK") != nullptr;
}

bool mpi_flag(int (*query)(int*)) {
  int answer = 0;
  query(&answer);
  return answer != 0;
}

/// Another rank may arrive minutes later, for example after evaluating or saving, so a long wait
/// sleeps.
void wait_with_backoff(MPI_Request request) {
  using namespace std::chrono_literals;
  const auto start = std::chrono::steady_clock::now();
  for (int done = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE), done == 0;) {
    if (std::chrono::steady_clock::now() - start < 20ms) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(200us);
    }
  }
}

void gather_into(const void* own, size_t size, void* all) {
  const int bytes = static_cast<int>(size);
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Iallgather(own, bytes, MPI_BYTE, all, bytes, MPI_BYTE, this_job.ranks, &request);
  wait_with_backoff(request);
}

template <class T>
std::vector<T> gather_all(const T* values, size_t count) {
  std::vector<T> all(count * this_job.size);
  gather_into(values, count * sizeof(T), all.data());
  return all;
}

/// Every rank's signature of its call, or an empty list if they all match.
std::vector<std::string> differing_signatures(std::string signature) {
  struct Summary {
    size_t hash;
    size_t length;
    bool operator==(const Summary&) const = default;
  };
  const Summary own{std::hash<std::string>()(signature), signature.size()};
  const std::vector<Summary> summaries = gather_all(&own, 1);
  if (std::count(summaries.begin(), summaries.end(), own) == this_job.size) return {};

  size_t longest = 0;
  for (const Summary& summary : summaries) longest = std::max(longest, summary.length);
  signature.resize(longest);
  const std::vector<char> texts = gather_all(signature.data(), longest);
  std::vector<std::string> signatures;
  for (const Summary& summary : summaries) {
    signatures.emplace_back(texts.data() + signatures.size() * longest, summary.length);
  }
  return signatures;
}

/// Names the first line on which some rank differs from rank 0. A signature's first line is the op.
std::string describe_difference(const std::vector<std::string>& signatures) {
  const std::string& first = signatures[0];
  const auto other = std::find_if(signatures.begin(), signatures.end(),
                                  [&](const std::string& signature) { return signature != first; });
  const auto mismatch =
      std::mismatch(first.begin(), first.end(), other->begin(), other->end()).first;
  const size_t start = std::string_view(first.data(), mismatch - first.begin()).rfind('\n') + 1;
  const auto line_of = [&](const std::string& signature) {
    if (start == signature.size()) return std::string("nothing more");
    return signature.substr(start, signature.find('\n', start) - start);
  };
  return fmt::format("rank 0 {0} {1}, but rank {2} {0} {3}", start == 0 ? "is at" : "has",
                     line_of(first), other - signatures.begin(), line_of(*other));
}

void handshake(const char* op, const std::vector<std::string>& terms) {
  std::string signature = fmt::format("{}\n", op);
  for (const std::string& term : terms) signature.append(term).push_back('\n');
  const std::vector<std::string> signatures = differing_signatures(std::move(signature));
  if (signatures.empty()) return;

  const auto find_rank = [&](bool ends) {
    const auto matches = [&](const std::string& text) { return text.starts_with(exit_op) == ends; };
    return std::find_if(signatures.begin(), signatures.end(), matches) - signatures.begin();
  };
  if (const auto ended = find_rank(true); ended < this_job.size) {
    const auto waiting = find_rank(false);
    stop_job(fmt::format(
        "rank {} ended while rank {} waits for it in {}; every rank must make the same calls",
        ended, waiting, signatures[waiting].substr(0, signatures[waiting].find('\n'))));
  }
  fail("{}: the ranks disagree: {}; every rank must make the same calls in the same order", op,
       describe_difference(signatures));
}

/// The fingerprint of each DataParallel's last weights, or 0, indexed by its number. It is never
/// destroyed, since it is read as the program ends.
std::vector<uint64_t>& last_weights() {
  static auto* const fingerprints = new std::vector<uint64_t>;
  return *fingerprints;
}

void compare_last_weights() {
  std::vector<uint64_t>& own = last_weights();
  const size_t count = own.size();
  own.resize(std::ranges::max(gather_all(&count, 1)));
  if (own.empty()) return;
  const std::vector<uint64_t> all = gather_all(own.data(), own.size());
  for (size_t i = 0; i < all.size(); ++i) {
    const uint64_t mine = own[i % own.size()];
    if (mine == 0 || all[i] == 0 || all[i] == mine) continue;
    stop_job(fmt::format(
        "the last step of a DataParallel's module left other weights on rank {}; every rank must "
        "make the same steps, with the same options and clipping",
        i / own.size()));
  }
}

/// MPI calls this as MPI_Finalize begins, whoever called that.
int announce_end(MPI_Comm /*self*/, int /*key*/, void* /*value*/, void* /*extra*/) {
  if (const char* op = op_in_progress.load()) stop_job(fmt::format("it ended during {}", op));
  std::fflush(nullptr);
  handshake(exit_op, {});
  compare_last_weights();
  MPI_Comm_free(&this_job.ranks);
  is_finalized = true;
  return MPI_SUCCESS;
}

void finalize_at_exit() {
  // A forked child inherits this handler, but is not a rank.
  if (getpid() != own_pid || mpi_flag(MPI_Finalized)) return;
  if (!mpi_flag(MPI_Initialized) && was_launched()) job();
  if (owns_mpi) MPI_Finalize();
}

// mpirun does not notice a rank that exits before any has initialised MPI, and the others then
// hang. So even a rank that never calls this library initialises MPI at exit.
[[maybe_unused]] const int finalizes_at_exit = std::atexit(finalize_at_exit);

/// Ranks on one machine compute at the same time, so they split its cores to avoid
/// oversubscription.
void share_cores() {
  MPI_Comm machine = MPI_COMM_NULL;
  int local_ranks = 1;
  MPI_Comm_split_type(this_job.ranks, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
  MPI_Comm_size(machine, &local_ranks);
  MPI_Comm_free(&machine);
  if (std::getenv("OMP_NUM_THREADS") != nullptr) return;
  const auto cores = static_cast<int>(std::thread::hardware_concurrency());
  const int share = std::min(cores, detail::platform::cpu_quota().value_or(cores)) / local_ranks;
  set_num_threads(std::clamp(share, 1, get_num_threads()));
}

void join() {
  if (mpi_flag(MPI_Finalized))
    fail("distributed: MPI has ended; call MPI_Finalize only at the end");
  int level = MPI_THREAD_SINGLE;
  if (mpi_flag(MPI_Initialized)) {
    MPI_Query_thread(&level);
  } else if (was_launched()) {
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level);
    owns_mpi = true;
    // Again, so that it runs before the handlers that MPI has just added.
    std::atexit(finalize_at_exit);
  } else {
    return;
  }
  setenv(rank_pid_variable, std::to_string(getpid()).c_str(), 1);
  this_job.allows_threads = level >= MPI_THREAD_SERIALIZED;
  MPI_Comm_rank(MPI_COMM_WORLD, &this_job.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &this_job.size);
  if (this_job.size == 1) return;

  // A copy, so that the program's own messages cannot match ours.
  MPI_Comm_dup(MPI_COMM_WORLD, &this_job.ranks);
  MPI_Comm_set_errhandler(this_job.ranks, MPI_ERRORS_ARE_FATAL);
  int key = MPI_KEYVAL_INVALID;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, announce_end, &key, nullptr);
  MPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr);
  share_cores();
}

}  // namespace

const MpiJob& job() {
  [[maybe_unused]] static const bool has_joined = (join(), true);
  return this_job;
}

void stop_job(std::string_view reason) {
  fmt::print(stderr, "spool: rank {} stops the job: {}\n", this_job.rank, reason);
  std::fflush(nullptr);
  MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
  std::_Exit(EXIT_FAILURE);
}

void compare_at_end(uint64_t number, uint64_t fingerprint) {
  std::vector<uint64_t>& all = last_weights();
  if (all.size() <= number) all.resize(number + 1);
  all[number] = fingerprint;
}

Collective::Collective(const char* op, const std::vector<std::string>& terms) {
  const bool is_alone = job().size == 1;
  if (is_finalized)
    fail("{}: MPI has ended; call it before main returns, and before MPI_Finalize", op);
  if (const char* other = nullptr; !op_in_progress.compare_exchange_strong(other, op)) {
    fail("{}: {} is still under way; call collectives one at a time, and not from a hook", op,
         other);
  }
  try {
    if (!is_alone) handshake(op, terms);
  } catch (...) {
    op_in_progress = nullptr;
    throw;
  }
}

Collective::~Collective() { op_in_progress = nullptr; }

void Collective::gather_bytes(const void* own, size_t bytes, void* all) {
  if (bytes == 0) return;
  if (this_job.size > 1) return gather_into(own, bytes, all);
  std::memcpy(all, own, bytes);
}

}  // namespace spool::detail
