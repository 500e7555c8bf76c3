// Progress and LossCurve. Every interval is 0 or none, and no time that is shown is checked.

#include <doctest/doctest.h>
#include <fcntl.h>
#include <spool/spool.h>
#include <unistd.h>

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <locale>
#include <sstream>

using namespace spool;
using doctest::Contains;

namespace {

namespace fs = std::filesystem;

struct Folder {
  fs::path root = fs::temp_directory_path() / ("spool-progress-" + std::to_string(getpid()));
  Folder() { fs::create_directory(root); }
  ~Folder() { fs::remove_all(root); }
  std::string operator/(const char* name) const { return root / name; }
};

std::string contents(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

int64_t occurrences(const std::string& text, const std::string& part) {
  int64_t count = 0;
  for (auto at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

/// Runs `action` with stdout and stderr sent to `path`.
void redirected(const std::string& path, const std::function<void()>& action) {
  struct Redirection {
    int out = dup(STDOUT_FILENO), err = dup(STDERR_FILENO);
    ~Redirection() {
      dup2(out, STDOUT_FILENO);
      dup2(err, STDERR_FILENO);
      close(out);
      close(err);
    }
  };
  std::fflush(stdout);
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOCTTY, 0600);
  REQUIRE(file >= 0);
  const Redirection redirection;
  dup2(file, STDOUT_FILENO);
  dup2(file, STDERR_FILENO);
  close(file);
  action();
}

std::string logged(const Folder& folder, const std::function<void()>& action) {
  redirected(folder / "log", action);
  return contents(folder / "log");
}

/// What `action` sends to a terminal of this kind.
std::string drawn(const char* kind, const std::function<void()>& action) {
  const int terminal = posix_openpt(O_RDWR | O_NOCTTY);
  REQUIRE((terminal >= 0 && grantpt(terminal) == 0 && unlockpt(terminal) == 0));
  setenv("TERM", kind, 1);
  redirected(ptsname(terminal), action);
  std::string text;
  for (char byte = 0; read(terminal, &byte, 1) == 1;) text += byte;
  close(terminal);
  return text;
}

/// The numbers in the first path of this class.
std::vector<double> numbers_in(const std::string& svg, const std::string& name) {
  const std::string opening = "class='" + name + "' d='";
  if (occurrences(svg, opening) == 0) return {};
  const auto start = svg.find(opening) + opening.size();
  std::string commands = svg.substr(start, svg.find('\'', start) - start);
  std::replace_if(
      commands.begin(), commands.end(), [](char c) { return c >= 'A'; }, ' ');
  std::istringstream stream(commands);
  std::vector<double> numbers;
  for (double number = 0; stream >> number;) numbers.push_back(number);
  return numbers;
}

std::string svg_of(const std::vector<double>& losses) {
  LossCurve curve;
  for (const double loss : losses) curve.add("a", static_cast<double>(curve.size()), loss);
  return curve.svg();
}

// The edges of the plot.
constexpr double top = 56, bottom = 396, middle = (top + bottom) / 2;

}  // namespace

TEST_CASE("a curve places any finite losses within its plot") {
  const std::pair<std::vector<double>, std::vector<double>> losses_and_heights[] = {
      {{0, 4, 8}, {bottom, middle, top}},
      {{-8, -4, 0}, {bottom, middle, top}},
      {{100, 1, 0.01}, {top, middle, bottom}},
      {{0, 0}, {middle, middle}},
      {{-5}, {middle}},
      {{5, std::nextafter(5, 6)}, {middle, middle}},
      {{-DBL_MAX, 0, DBL_MAX}, {378.8, middle, 73.2}},
      {{-DBL_TRUE_MIN, 0, DBL_TRUE_MIN}, {366, middle, 86}}};
  for (const auto& row : losses_and_heights) {
    const std::string svg = svg_of(row.first);
    INFO(svg);
    const std::vector<double> line = numbers_in(svg, "mean");
    REQUIRE(line.size() == 2 * row.first.size());
    for (size_t i = 0; i < row.first.size(); ++i) CHECK(line[2 * i + 1] == row.second[i]);
    CHECK(occurrences(svg, ">nan") + occurrences(svg, "inf<") == 0);
  }
}

TEST_CASE("losses that are not finite break the line, and are marked and counted") {
  const std::string svg = svg_of({1, 2, NAN, INFINITY, 3, -INFINITY});
  CHECK(numbers_in(svg, "mean").size() == 6);
  CHECK(occurrences(svg, "L") == 1);
  CHECK(occurrences(svg, "l6 6") == 3);
  CHECK(occurrences(svg, ">a (3 not finite)<") == 1);
  CHECK(numbers_in(svg_of({NAN}), "mean").empty());
  CHECK(svg_of({}).ends_with("</svg>\n"));
}

TEST_CASE("a long curve stays small, and keeps its mean, a spike and a NaN") {
  LossCurve curve;
  for (int step = 0; step < 100'000; ++step) {
    curve.add("a", step, step == 777 ? 8 : step == 50'001 ? NAN : step % 2 == 0 ? 2.0 : 6.0);
  }
  curve.add("b", 0, 0);
  const std::string svg = curve.svg();
  CHECK(curve.size() == 100'001);
  CHECK(svg.size() < 20'000);
  CHECK(numbers_in(svg, "mean").back() == middle);
  const std::vector<double> ranges = numbers_in(svg, "range");
  CHECK(std::count(ranges.begin(), ranges.end(), top) == 1);
  CHECK(occurrences(svg, "(1 not finite)") == 1);
}

TEST_CASE("names stay text, and numbers ignore the locale") {
  LossCurve curve({.title = "<b>&amp;", .x_label = "a\nb\x01", .y_label = "é\xff\xEF\xBF\xBF"});
  curve.add("</text><script>", 1000.5, 0.25);
  const std::string svg = curve.svg();
  for (const char* text :
       {">&lt;b&gt;&amp;amp;<", ">a\\nb\\x01<", ">é\\xff?<", ">&lt;/text&gt;&lt;script&gt;<"}) {
    CHECK(occurrences(svg, text) == 1);
  }

  struct Comma : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
  };
  const std::locale before = std::locale::global(std::locale(std::locale(), new Comma));
  CHECK(curve.svg() == svg);
  std::locale::global(before);
}

TEST_CASE("a loss may be a tensor of one element, whose graph is not kept") {
  Progress progress(none, {.disable = true});
  const Tensor w = ones({2000}, {.requires_grad = true});
  CHECK(exp(w * 0).mean().item<double>() == 1);
  wait_all();
  const int64_t before = memory_stats(w.device()).allocated_bytes;
  progress.step(exp(w * 0).mean());
  wait_all();
  CHECK(memory_stats(w.device()).allocated_bytes == before);
  progress.step(full({1, 1}, 2, {.dtype = bfloat16}));
  progress.curve().add("training", 3, tensor(3));

  LossCurve expected;
  for (const int step : {1, 2, 3}) expected.add("training", step, step);
  CHECK(progress.curve().svg() == expected.svg());

  CHECK_THROWS_WITH_AS(progress.step(w), Contains("Progress::step: the loss has shape [2000]"),
                       Error);
  CHECK_THROWS_WITH_AS(progress.step(Tensor()), Contains("Progress::step"), Error);
  CHECK_THROWS_WITH_AS(expected.add("a", 1, w), Contains("LossCurve::add"), Error);
  CHECK(progress.count() == 2);
}

TEST_CASE("bad arguments are refused before anything is written") {
  const Folder folder;
  CHECK_THROWS_WITH_AS(Progress(-1), Contains("total is -1"), Error);
  CHECK_THROWS_WITH_AS(Progress(1, {.initial = -1}), Contains("initial is -1"), Error);
  CHECK_THROWS_WITH_AS(Progress(1, {.interval = NAN}), Contains("interval is nan"), Error);
  CHECK_THROWS_WITH_AS(Progress(1, {.curve_path = folder / "a.png"}), Contains(".svg"), Error);
  CHECK_THROWS_WITH_AS(Progress(1, {.curve_path = folder / "no/a.svg"}), Contains("no/a.svg"),
                       Error);
  LossCurve curve;
  CHECK_THROWS_WITH_AS(curve.save(folder / "a.safetensors"), Contains(".svg"), Error);
  CHECK_THROWS_WITH_AS(curve.add("a", NAN, 1), Contains("x is nan"), Error);
  for (int i = 0; i < 100; ++i) curve.add(std::to_string(i), 1, 1);
  CHECK_THROWS_WITH_AS(curve.add("more", 1, 1), Contains("limit of 100 series"), Error);
  CHECK(curve.size() == 100);
  CHECK(fs::is_empty(folder.root));
}

TEST_CASE("a log gets plain lines") {
  const Folder folder;
  const auto run = [&](std::optional<int64_t> total, int steps, const ProgressOptions& options) {
    return logged(folder, [&] {
      Progress progress(total, options);
      for (int step = 1; step <= steps; ++step) progress.step(1.0 / step);
    });
  };
  const std::string each = run(4, 4, {.label = "a\r\033b", .interval = 0});
  CHECK(each.starts_with("a\\r\\x1bb   25% [#####               ] 1/4  "));
  CHECK(each.ends_with("  loss 0.25\n"));
  CHECK(occurrences(each, "\n") == 4);
  CHECK(occurrences(each, " left") == 3);
  CHECK(each.find_first_of("\r\033") == std::string::npos);

  const std::string last = run(1000, 1000, {.interval = none});
  CHECK(last.starts_with("100% [####################] 1000/1000"));
  CHECK(occurrences(last, "\n") == 1);
  CHECK(occurrences(run(0, 0, {}), "100% [####################] 0/0") == 1);
  CHECK(run(none, 3, {.interval = none}).starts_with("step 3  "));
  CHECK(occurrences(run(2, 3, {.interval = none}), "\nstep 3  ") == 1);
  CHECK(occurrences(run(10, 2, {.initial = 5, .interval = none}), " 7/10 ") == 1);
  CHECK(run(3, 3, {.leave = false, .interval = none}).empty());
  CHECK(run(3, 3, {.curve_path = folder / "a.svg", .interval = 0, .disable = true}).empty());
  CHECK(!fs::exists(folder / "a.svg"));
}

TEST_CASE("a terminal gets a bar, which makes way for what is printed") {
  const auto run = [](bool leave) {
    Progress progress(2, {.label = "first", .leave = leave, .interval = none});
    progress.set_label("second");
    progress.print("a line");
    progress.step();
    progress.step();
  };
  const std::string left = drawn("xterm", [&] { run(true); });
  CHECK(occurrences(left, "first    0% [") == 1);
  CHECK(occurrences(left, "second    0% [") == 2);
  CHECK(occurrences(left, "\r\033[Ka line\r\n") == 1);
  CHECK(occurrences(left, "\r\033[Ksecond  100% [") == 1);
  CHECK(left.ends_with("\n"));
  CHECK(drawn("xterm", [&] { run(false); }).ends_with("\r\033[K"));
  CHECK(drawn("dumb", [&] { run(false); }) == "a line\r\n");
}

TEST_CASE("the curve is written on the way, at the last step, and after an exception") {
  const Folder folder;
  const std::string path = folder / "loss.svg";
  std::string on_the_way, at_the_end, expected;
  logged(folder, [&] {
    Progress progress(2, {.curve_path = path, .interval = 0});
    progress.step(2);
    on_the_way = contents(path);
    progress.step(1);
    at_the_end = contents(path);
    progress.curve().add("test", 2, 1.5);
    expected = progress.curve().svg();
  });
  CHECK(numbers_in(on_the_way, "mean").size() == 2);
  CHECK(numbers_in(at_the_end, "mean").size() == 4);
  CHECK(contents(path) == expected);

  logged(folder, [&] { const Progress without_losses(5, {.curve_path = path}); });
  CHECK(contents(path) == expected);

  const auto interrupted = [&] {
    Progress progress(10, {.curve_path = path});
    progress.step(NAN);
    throw Error("stop");
  };
  CHECK_THROWS_WITH(logged(folder, interrupted), Contains("stop"));
  CHECK(occurrences(contents(folder / "log"), " 1/10 ") > 0);
  CHECK(occurrences(contents(path), "(1 not finite)") == 1);
}

TEST_CASE("a curve that cannot be written is reported, and only finish throws") {
  const Folder folder;
  fs::create_directory(folder / "gone");
  std::optional<Progress> progress;
  const std::string log = logged(folder, [&] {
    progress.emplace(1, ProgressOptions{.curve_path = folder / "gone/loss.svg"});
    fs::remove(folder / "gone");
    progress->step(1);
  });
  CHECK(occurrences(log, "the curve was not saved") == 1);
  CHECK_THROWS_WITH_AS(progress->finish(), Contains("gone/loss.svg"), Error);
  fs::create_directory(folder / "gone");
  progress->finish();
  CHECK(contents(folder / "gone/loss.svg") == progress->curve().svg());
}
