#include "runner.h"

#include <benchmark/benchmark.h>

#include <cmath>
#include <cstdlib>
#include <iostream>
#include <string_view>

namespace bench {
namespace {

bool uses_odd_sizes = false;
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
  Fingerprint print;
  for (size_t i = 0; i < values.size(); ++i) {
    print.norm += values[i] * values[i];
    print.projection += values[i] * (scramble(0, i) + 0.5) * (i % 2 == 0 ? 1 : -1);
  }
  print.norm = std::sqrt(print.norm);
  // Draws differ between the libraries, so only their spread is compared.
  if (kind == Result::standard_normal) print.projection = 0;
  return print;
}

struct Entry {
  std::string name;
  std::function<std::unique_ptr<Trial>()> prepare;
  Result kind;
};

std::vector<Entry>& entries() {
  static std::vector<Entry> all;
  return all;
}

/// The case being timed. Only one keeps its inputs at a time.
struct Prepared {
  const Entry* entry = nullptr;
  std::unique_ptr<Trial> trial;
  benchmark::UserCounters counters;
};

Prepared prepare(const Entry& entry) {
  inputs_made = 0;
  stated_work = {};
  std::unique_ptr<Trial> trial = entry.prepare();
  trial->repeat(1);
  const Work work = stated_work;
  trial->repeat(1);
  const Outcome outcome = trial->step_and_read();
  const Fingerprint print = fingerprint(outcome.values, entry.kind);
  const auto element_size = static_cast<double>(outcome.element_size);
  return {&entry,
          std::move(trial),
          {{"norm", print.norm},
           {"projection", print.projection},
           {"flops", work.flops},
           {"bytes_read", work.bytes_read},
           {"bytes_written", static_cast<double>(outcome.values.size()) * element_size},
           {"element_size", element_size}}};
}

void time_cases() {
  Prepared prepared;
  for (const Entry& entry : entries()) {
    benchmark::RegisterBenchmark(entry.name.c_str(), [&](benchmark::State& state) {
      if (prepared.entry != &entry) {
        prepared = {};
        prepared = prepare(entry);
      }
      while (state.KeepRunningBatch(state.max_iterations)) {
        prepared.trial->repeat(static_cast<int64_t>(state.max_iterations));
      }
      state.counters = prepared.counters;
    })->UseRealTime();
  }
  benchmark::RunSpecifiedBenchmarks();
}

int run_untimed(const std::string& name) {
  // Caches of blocks and of primitives stop growing within this many steps.
  constexpr int64_t steps = 6;
  for (const Entry& entry : entries()) {
    if (entry.name != name) continue;
    entry.prepare()->repeat(steps);
    return 0;
  }
  std::cerr << "there is no case '" << name << "'; --benchmark_list_tests names them\n";
  return 2;
}

}  // namespace

int64_t sized(int64_t size) { return uses_odd_sizes ? (size - size / 13) | 1 : size; }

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

Flags parse_flags(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  Flags flags;
  for (int i = 1; i < argc; ++i) {
    const std::string_view flag = argv[i];
    if (flag == "--odd") {
      uses_odd_sizes = true;
    } else if (flag == "--idle") {
      flags.is_idle = true;
    } else if (flag == "--threads" && i + 1 < argc) {
      flags.threads = std::atoi(argv[++i]);
    } else if (flag == "--device" && i + 1 < argc) {
      flags.uses_gpu = std::string_view(argv[++i]) == "cuda";
    } else if (flag == "--untimed" && i + 1 < argc) {
      flags.untimed = argv[++i];
    } else {
      benchmark::ReportUnrecognizedArguments(2, argv + i - 1);
      std::exit(2);
    }
  }
  return flags;
}

int run_cases(const Flags& flags, const std::function<Setting()>& describe) {
  if (flags.is_idle) return 0;
  if (flags.untimed) return run_untimed(*flags.untimed);
  for (const auto& [key, value] : describe()) benchmark::AddCustomContext("setting/" + key, value);
  time_cases();
  return 0;
}

}  // namespace bench
