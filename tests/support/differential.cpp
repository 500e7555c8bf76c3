#include "tests/support/differential.h"

#include <doctest/doctest.h>
#include <malloc.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <optional>
#include <string_view>

#include "tests/support/crash_report.h"
#include "tests/support/random_call.h"

namespace spool::test {

namespace {

using detail::format_message;

struct Arguments {
  std::string program;
  std::optional<uint64_t> seed;
  bool soak = false;
  std::optional<uint64_t> only_call;
};

Arguments arguments;
int64_t calls_made = 0;

/// How many calls a row gets, and the most elements of an operand.
struct Effort {
  int calls;
  int64_t elements;
};

bool is_slow() { return runs_slowly || !test_device().is_cpu(); }

Effort resized_effort() {
  if (arguments.soak) return {1, 400'000};
  return {1, is_slow() ? 20'000 : 70'000};
}

Effort drawn_effort() {
  if (!arguments.seed) return {2, 500};
  if (arguments.soak) return {6, 1'000'000};
  return is_slow() ? Effort{1, 40'000} : Effort{3, 300'000};
}

/// FNV-1a. A call's seed depends on no other test case, so that it can be made alone.
uint64_t hash_of(std::string_view text) {
  uint64_t hash = 0xCBF29CE484222325;
  for (const char each : text) hash = (hash ^ static_cast<unsigned char>(each)) * 0x100000001B3;
  return hash;
}

std::string replay_command(std::string test_case, uint64_t call) {
  std::string command;
  for (const char* name :
       {"SPOOL_CPU_ISA", "ONEDNN_MAX_CPU_ISA", "SPOOL_GUARD_MEMORY", "SPOOL_BUFFER_LENDING",
        "SPOOL_FUSION", "SPOOL_TEST_ASYNC", "SPOOL_TEST_DEVICE", "SPOOL_CUDA_LIBRARY"}) {
    if (const char* value = std::getenv(name)) command += format_message("{}={} ", name, value);
  }
  command += arguments.program;
  if (arguments.seed) command += format_message(" --differential={}", *arguments.seed);
  if (arguments.soak) command += " --soak";
  // A comma would start another filter, and an apostrophe end the quotes.
  std::ranges::replace_if(
      test_case, [](char each) { return each == ',' || each == '\''; }, '?');
  return command + format_message(" -tc='{}' --call={}", test_case, call);
}

void check_calls(Effort effort, const std::function<Row(Sampler&)>& draw) {
  static std::map<std::string, uint64_t> calls_by_test_case;
  const std::string test_case = doctest::getContextOptions()->currentTest->m_name;
  for (int i = 0; i < effort.calls; ++i) {
    const uint64_t number = ++calls_by_test_case[test_case];
    if (arguments.only_call && number != *arguments.only_call) continue;
    const uint64_t seed = arguments.seed.value_or(0);
    const uint64_t call_seed = hash_of(format_message("{} {} {}", seed, test_case, number));
    // Now and then the operands outgrow every cache and tile.
    const bool is_huge = arguments.soak && call_seed % 101 == 0;
    Sampler sampler(call_seed, is_huge ? 6'000'000 : effort.elements);
    const Row row = draw(sampler);
    RandomCall call(row, row.samples.at(0), sampler);
    const std::string text =
        format_message("call {} of \"{}\" with seed {}\n{}  replay: {}", number, test_case, seed,
                       call.description(), replay_command(test_case, number));
    std::string problem;
    try {
      const CrashReport report(text);
      problem = call.find_problem();
    } catch (const std::exception& error) {
      problem = format_message("it threw \"{}\"", error.what());
    }
    ++calls_made;
    CHECK_MESSAGE(problem.empty(), problem, ", in ", text);
  }
}

/// For each size above 1, how many axes of a result might have it. Operands that broadcast share
/// their axes, and a result of any others may have them all.
std::map<int64_t, int64_t> axes_by_size(const Sample& sample) {
  std::map<int64_t, int64_t> separate;
  std::map<int64_t, int64_t> size_by_axis;
  bool broadcasts = true;
  for (const Shape& shape : sample) {
    for (int64_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] <= 1) continue;
      ++separate[shape[axis]];
      const auto entry = size_by_axis.try_emplace(axis - shape.size(), shape[axis]).first;
      broadcasts = broadcasts && entry->second == shape[axis];
    }
  }
  if (!broadcasts) return separate;
  std::map<int64_t, int64_t> shared;
  for (const auto& [axis, size] : size_by_axis) ++shared[size];
  return shared;
}

/// As `Row::resizable` says. No operand or result has much over `elements()`.
Sample resized(Sample sample, Sampler& sampler) {
  const std::map<int64_t, int64_t> repeats = axes_by_size(sample);
  int64_t rank = 0;
  for (const auto& [size, count] : repeats) rank += count;
  const Shape drawn = sampler.shape(rank);
  std::map<int64_t, int64_t> replacements;
  const int64_t* next = drawn.begin();
  for (const auto& [size, count] : repeats) {
    replacements[size] =
        std::max(*std::min_element(next, next + count), std::min<int64_t>(size, 5));
    next += count;
  }
  for (Shape& shape : sample) {
    for (int64_t& size : shape) {
      if (size > 1) size = replacements[size];
    }
  }
  return sample;
}

/// Reads `argument` into `number` if it starts with `prefix`.
void read_number(std::string_view argument, std::string_view prefix,
                 std::optional<uint64_t>& number) {
  if (!argument.starts_with(prefix)) return;
  const char* end = argument.data() + argument.size();
  const auto [stop, error] =
      std::from_chars(argument.data() + prefix.size(), end, number.emplace());
  if (error == std::errc() && stop == end) return;
  std::printf("%s: give a whole number\n", argument.data());
  std::exit(EXIT_FAILURE);
}

}  // namespace

int run_tests(int argc, char** argv) {
  arguments.program = argv[0];
  for (const std::string_view argument : std::vector(argv + 1, argv + argc)) {
    read_number(argument, "--differential=", arguments.seed);
    read_number(argument, "--call=", arguments.only_call);
    if (argument == "--soak") arguments.soak = true;
  }
  doctest::Context context(argc, argv);
  if (!is_differential_run()) return context.run();
  // A crash must not lose the output of earlier failures.
  std::setvbuf(stdout, nullptr, _IOLBF, BUFSIZ);
#ifdef __GLIBC__
  // The references' arrays would otherwise spend a fifth of the run on page faults.
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
#endif
  context.addFilter("test-suite", op_table_suite);
  const int status = context.run();
  std::puts(format_message("{} random calls", calls_made).c_str());
  return calls_made > 0 ? status : EXIT_FAILURE;
}

bool is_differential_run() { return arguments.seed.has_value(); }

void require_op_rows() {
  const std::string_view suite = doctest::getContextOptions()->currentTest->m_test_suite;
  REQUIRE_MESSAGE((suite == op_table_suite), "a test case that holds rows must be an OP_ROWS");
}

void check_resized_samples(const Row& row) {
  std::vector<Sample> samples = row.large;
  for (const Sample& sample : row.samples) {
    const auto has_several = [](const Shape& shape) { return count_of(shape) > 1; };
    const auto is_empty = [](const Shape& shape) { return count_of(shape) == 0; };
    if (std::ranges::any_of(sample, has_several) && std::ranges::none_of(sample, is_empty))
      samples.push_back(sample);
  }
  if (samples.empty()) samples = row.samples;
  check_calls(resized_effort(), [&](Sampler& sampler) {
    const Sample& sample = samples[sampler.integer(0, std::ssize(samples) - 1)];
    Row drawn = row;
    drawn.samples = {row.resizable ? resized(sample, sampler) : sample};
    return drawn;
  });
}

void check_drawn_rows(const std::function<Row(Sampler&)>& draw, int weight) {
  require_op_rows();
  Effort effort = drawn_effort();
  effort.calls *= weight;
  check_calls(effort, draw);
}

}  // namespace spool::test
