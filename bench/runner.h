#pragma once

// What the programs of spool, libtorch and Eigen share: inputs, flags, the timing and the check.

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace bench {

using Sizes = std::vector<int64_t>;

/// The size to use for a stated one: itself, or an odd size near it under --odd.
int64_t sized(int64_t size);
/// Applies `sized` to each size above 16.
Sizes scaled(Sizes shape);

/// Whether --gpu-cases was given. It adds cases too large for a CPU, and lengthens each sample.
bool is_gpu_run();

/// Values in [-`scale`, `scale`). The nth input of a case is the same in every program.
std::vector<float> random_values(const Sizes& shape, double scale);
/// Whole numbers from 0 to `limit` - 1.
std::vector<float> random_indices(const Sizes& shape, int64_t limit);

/// The least that one step must do, which sets its ceiling. The bytes written are its result's.
struct Work {
  double flops = 0;
  double bytes_read = 0;
};
/// A case adds to this while it is prepared or during its first step.
inline Work stated_work;

struct Outcome {
  std::vector<double> values;
  int64_t element_size = 0;
  /// The error allowed, as a share of the norm.
  double tolerance = 2e-3;
  /// Further results, such as gradients, each of which is checked by itself.
  std::vector<std::vector<double>> more_values = {};
};

/// A case with its inputs made.
class Trial {
 public:
  virtual ~Trial() = default;
  /// The work that is timed: `count` steps, and the wait for the last.
  virtual void repeat(int64_t count) = 0;
  /// One more step, with its result.
  virtual Outcome step_and_read() = 0;
  /// The steps before the one that is checked. A training step is checked after two updates.
  virtual int steps_before_check() const { return 2; }
};

/// What can be compared of a result: all of it, its norm, or its number of elements.
enum class Result { exact, norm_only, size_only };

/// Thrown while preparing a case that turns out to have nothing to time.
struct NotApplicable {};

/// Adds a case named "group/what".
void add_case(const std::string& name, std::function<std::unique_ptr<Trial>()> prepare,
              Result result);

/// Adds each case of `group` again, with "/bfloat16" after its name.
void add_bfloat16_forms(const std::string& group);
/// Whether the case that was prepared last is one of those.
bool is_bfloat16_form();

struct Flags {
  /// --threads N; 0 leaves the library's default.
  int threads = 0;
  /// --device cuda
  bool uses_gpu = false;
  /// --untimed NAME runs a few steps of one case and nothing else, for a measure of its memory.
  std::optional<std::string> untimed;
  /// --idle starts and finishes.
  bool is_idle = false;
};

/// Reads these flags, --odd and --gpu-cases, and exits on any other.
Flags parse_flags(int argc, char** argv);

/// Versions and instruction sets. A key that ends in "isa" is checked under --avx2.
using Setting = std::map<std::string, std::string>;

/// Does what the flags ask, and returns the program's exit status. Without --untimed or --idle it
/// answers commands on its standard input, a line for each line; timing.py is the client.
///   setting                      the `Setting`, as key=value between tabs
///   list                         the cases, between tabs
///   prepare NAME                 "ok" and the checked result's figures, "skip", or "error" and why
///   time SECONDS LEAST_SAMPLES   the prepared case's median seconds for one step
int run_cases(const Flags& flags, const std::function<Setting()>& describe);

}  // namespace bench
