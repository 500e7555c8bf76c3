#include "runner.h"

#include <sys/prctl.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <string_view>

namespace bench {
namespace {

bool uses_odd_sizes = false;
bool has_gpu_cases = false;
bool makes_bfloat16 = false;
uint64_t inputs_made = 0;

/// SplitMix64's output function, as a number in [0, 1) that a float holds exactly.
double scramble(uint64_t stream, uint64_t position) {
  uint64_t bits = ((stream << 40) + position + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return static_cast<double>(bits >> 40) * 0x1p-24;
}

template <class Spread>
std::vector<float> generate(const Sizes& shape, Spread spread) {
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  std::vector<float> values(count);
  ++inputs_made;
  for (int64_t i = 0; i < count; ++i) {
    values[i] = static_cast<float>(spread(scramble(inputs_made, i)));
  }
  return values;
}

/// The result's length, and its projection on a fixed random direction, which any misplaced or
/// wrong element moves.
struct Fingerprint {
  double norm = 0;
  double projection = 0;
};

Fingerprint fingerprint(const std::vector<double>& values, Result kind) {
  if (kind == Result::size_only) return {};
  static std::vector<double> direction;
  for (size_t i = direction.size(); i < values.size(); ++i)
    direction.push_back((scramble(0, i) + 0.5) * (i % 2 == 0 ? 1 : -1));

  Fingerprint print;
  for (size_t i = 0; i < values.size(); ++i) {
    double value = values[i];
    // A NaN or an infinity would hide every other element.
    if (!std::isfinite(value)) value = std::isnan(value) ? 7e4 : std::copysign(65536, value);
    print.norm += value * value;
    print.projection += value * direction[i];
  }
  print.norm = std::sqrt(print.norm);
  if (kind == Result::norm_only) print.projection = 0;
  return print;
}

struct Entry {
  std::string name;
  std::function<std::unique_ptr<Trial>()> prepare;
  Result kind;
  bool in_bfloat16 = false;
};

std::vector<Entry>& entries() {
  static std::vector<Entry> all;
  return all;
}

const Entry& entry_named(const std::string& name) {
  for (const Entry& entry : entries()) {
    if (entry.name == name) return entry;
  }
  std::cerr << "there is no case '" << name << "'; ./run bench --list names them\n";
  std::exit(2);
}

/// Makes the case's inputs and prints the figures of its checked result.
std::unique_ptr<Trial> prepare(const Entry& entry) {
  inputs_made = 0;
  makes_bfloat16 = entry.in_bfloat16;
  stated_work = {};
  std::unique_ptr<Trial> trial = entry.prepare();
  Work work = stated_work;
  for (int step = 0; step < trial->steps_before_check(); ++step) {
    trial->repeat(1);
    if (step == 0) work = stated_work;
  }
  const Outcome outcome = trial->step_and_read();
  // Some cases fix a dtype of their own.
  if (entry.in_bfloat16 && outcome.element_size != 2) throw NotApplicable();
  std::cout << "ok " << outcome.element_size << ' ' << outcome.tolerance << ' ' << work.flops << ' '
            << work.bytes_read;
  const auto print = [&](const std::vector<double>& values) {
    const auto [norm, projection] = fingerprint(values, entry.kind);
    std::cout << ' ' << values.size() << ' ' << norm << ' ' << projection;
  };
  print(outcome.values);
  for (const std::vector<double>& values : outcome.more_values) print(values);
  return trial;
}

double seconds_for(Trial& trial, int64_t count) {
  const auto start = std::chrono::steady_clock::now();
  trial.repeat(count);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double median_seconds(Trial& trial, double budget, size_t least_samples) {
  // The first steps refill the caches and find a count that dwarfs the cost of reading the clock,
  // or of waiting for a GPU.
  const double shortest_sample = is_gpu_run() ? 500e-6 : 100e-6;
  int64_t count = 1;
  double seconds = seconds_for(trial, count);
  while (seconds < shortest_sample) seconds = seconds_for(trial, count *= 2);

  std::vector<double> samples;
  // A step that outlasts the budget gains nothing from a warm-up.
  if (count == 1 && seconds > budget) samples.push_back(seconds);
  for (double spent = samples.empty() ? 0 : seconds;
       spent < budget || samples.size() < least_samples;)
    spent += samples.emplace_back(seconds_for(trial, count));
  std::sort(samples.begin(), samples.end());
  return samples[(samples.size() - 1) / 2] / static_cast<double>(count);
}

void serve(const std::function<Setting()>& describe) {
  // The client stops this process between its turns, so it could not notice the client's end.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::cout.precision(17);
  std::unique_ptr<Trial> trial;
  for (std::string command; std::cin >> command; std::cout << std::endl) {
    try {
      if (command == "setting") {
        for (const auto& [key, value] : describe()) std::cout << key << '=' << value << '\t';
      } else if (command == "list") {
        for (const Entry& entry : entries()) std::cout << entry.name << '\t';
      } else if (command == "prepare") {
        std::string name;
        std::getline(std::cin >> std::ws, name);
        trial.reset();
        trial = prepare(entry_named(name));
      } else if (double budget = 0; command == "time" && trial && std::cin >> budget) {
        size_t least_samples = 1;
        std::cin >> least_samples;
        std::cout << median_seconds(*trial, budget, least_samples);
      } else {
        std::cout << "error cannot " << command;
      }
    } catch (const NotApplicable&) {
      std::cout << "skip";
    } catch (const std::exception& error) {
      const std::string_view message = error.what();
      std::cout << "error " << message.substr(0, message.find('\n'));
    }
  }
}

}  // namespace

int64_t sized(int64_t size) { return uses_odd_sizes ? (size - size / 13) | 1 : size; }

bool is_gpu_run() { return has_gpu_cases; }

Sizes scaled(Sizes shape) {
  for (int64_t& size : shape) size = size > 16 ? sized(size) : size;
  return shape;
}

std::vector<float> random_values(const Sizes& shape, double scale) {
  return generate(shape, [&](double unit) { return (2 * unit - 1) * scale; });
}

std::vector<float> random_indices(const Sizes& shape, int64_t limit) {
  return generate(shape,
                  [&](double unit) { return std::floor(unit * static_cast<double>(limit)); });
}

void add_case(const std::string& name, std::function<std::unique_ptr<Trial>()> prepare,
              Result result) {
  entries().push_back({name, std::move(prepare), result});
}

void add_bfloat16_forms(const std::string& group) {
  for (const Entry& entry : std::vector(entries())) {
    if (entry.name.starts_with(group + '/'))
      entries().push_back({entry.name + "/bfloat16", entry.prepare, entry.kind, true});
  }
}

bool is_bfloat16_form() { return makes_bfloat16; }

Flags parse_flags(int argc, char** argv) {
  Flags flags;
  for (int i = 1; i < argc; ++i) {
    const std::string_view flag = argv[i];
    if (flag == "--odd") {
      uses_odd_sizes = true;
    } else if (flag == "--gpu-cases") {
      has_gpu_cases = true;
    } else if (flag == "--idle") {
      flags.is_idle = true;
    } else if (flag == "--threads" && i + 1 < argc) {
      flags.threads = std::atoi(argv[++i]);
    } else if (flag == "--device" && i + 1 < argc) {
      flags.uses_gpu = std::string_view(argv[++i]) == "cuda";
    } else if (flag == "--untimed" && i + 1 < argc) {
      flags.untimed = argv[++i];
    } else {
      std::cerr << "unknown flag " << flag << '\n';
      std::exit(2);
    }
  }
  return flags;
}

int run_cases(const Flags& flags, const std::function<Setting()>& describe) {
  if (flags.is_idle) return 0;
  if (flags.untimed) {
    // Caches of blocks and of primitives stop growing within this many steps.
    constexpr int64_t steps = 6;
    entry_named(*flags.untimed).prepare()->repeat(steps);
  } else {
    serve(describe);
  }
  return 0;
}

}  // namespace bench
