#include <fmt/format.h>
#include <spool/io/fs/paths.h>
#include <spool/io/text.h>
#include <spool/nn/progress/arguments.h>
#include <spool/nn/progress/progress.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>

namespace spool {
namespace {

constexpr double seconds_between_draws = 0.1;
constexpr int bar_width = 20;

constexpr std::string_view erase_line = "\r\033[K";
// A bar that wrapped on a narrow terminal would leave a line behind at each draw.
constexpr std::string_view wrapping_off = "\033[?7l", wrapping_on = "\033[?7h";

double seconds_now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

bool stderr_takes_escape_codes() {
  const char* terminal = std::getenv("TERM");
  return isatty(fileno(stderr)) != 0 && (terminal == nullptr || std::strcmp(terminal, "dumb") != 0);
}

/// Both streams are flushed, so that they stay in order where they share a terminal or a file.
void write_in_order(std::FILE* stream, std::string_view text) {
  std::fflush(stdout);
  std::fwrite(text.data(), 1, text.size(), stream);
  std::fflush(stream);
}

/// Such as "0:07" or "2:05:00".
std::string clock_text(double seconds) {
  const int64_t whole = std::llround(std::min(seconds, 1e15));
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

}  // namespace

Progress::Progress(std::optional<int64_t> total, ProgressOptions options)
    : total_(total),
      options_(std::move(options)),
      curve_({.title = options_.label}),
      count_(options_.initial),
      started_at_(seconds_now()),
      drawn_at_(started_at_),
      logged_at_(started_at_),
      on_terminal_(!options_.disable && stderr_takes_escape_codes()) {
  if (total_ && *total_ < 0) {
    detail::fail("Progress: the total is {}; give 0 or more, or none if it is unknown", *total_);
  }
  if (count_ < 0) detail::fail("Progress: initial is {}; give 0 or more", count_);
  if (options_.interval && !(*options_.interval >= 0)) {
    detail::fail("Progress: interval is {}; give 0 or more seconds, or none", *options_.interval);
  }
  if (options_.disable) options_.curve_path.clear();
  if (!options_.curve_path.empty()) {
    // A wrong path should show before the run. Without a commit, nothing is written.
    detail::check_curve_extension(options_.curve_path);
    detail::io::open_sink(options_.curve_path);
  }
  if (total_ && count_ >= *total_) {
    end_line();
  } else {
    draw(started_at_);
  }
}

Progress::~Progress() {
  end_line();
  save_curve_or_report();
}

void Progress::step() {
  ++count_;
  line_has_ended_ = false;
  if (count_ == total_) {
    end_line();
    save_curve_or_report();
    return;
  }
  const double now = seconds_now();
  if (now - drawn_at_ >= seconds_between_draws) draw(now);
  if (options_.interval && now - logged_at_ >= *options_.interval) {
    if (!on_terminal_ && !options_.disable) write_in_order(stderr, status(now) + '\n');
    save_curve_or_report();
    // A slow write must not make the next one due at once.
    logged_at_ = seconds_now();
  }
}

void Progress::step(double loss) {
  curve_.add("training", static_cast<double>(count_ + 1), loss);
  loss_ = loss;
  step();
}

void Progress::step(const Tensor& loss) { step(detail::value_of_loss("Progress::step", loss)); }

void Progress::set_label(std::string label) {
  if (label == options_.label) return;
  options_.label = std::move(label);
  draw(seconds_now());
}

void Progress::print(std::string_view line) {
  erase();
  write_in_order(stdout, fmt::format("{}\n", line));
  draw(seconds_now());
}

void Progress::finish() {
  end_line();
  save_curve();
}

std::string Progress::status(double now) const {
  std::string line;
  const auto append = [&](const std::string& part) { line += (line.empty() ? "" : "  ") + part; };
  append(detail::io::one_line(options_.label, 60));
  const bool knows_total = total_ && count_ <= *total_;
  if (knows_total) {
    const int percent = count_ == *total_ ? 100 : static_cast<int>(100.0L * count_ / *total_);
    const std::string filled(percent * bar_width / 100, '#');
    append(fmt::format("{:3}% [{:<{}}] {}/{}", percent, filled, bar_width, count_, *total_));
  } else if (count_ > 0) {
    append(fmt::format("step {}", count_));
  }
  append(clock_text(now - started_at_));
  if (const int64_t timed = count_ - options_.initial;
      knows_total && timed > 0 && count_ < total_) {
    const double steps_left = static_cast<double>(*total_ - count_);
    line += ", " + clock_text((now - started_at_) / static_cast<double>(timed) * steps_left);
    line += " left";
  }
  if (loss_) append(fmt::format("loss {:.4g}", *loss_));
  return line;
}

void Progress::draw(double now) {
  drawn_at_ = now;
  if (!on_terminal_ || line_has_ended_) return;
  write_in_order(stderr,
                 fmt::format("{}{}{} {}", erase_line, wrapping_off, status(now), wrapping_on));
  bar_is_visible_ = true;
}

void Progress::erase() {
  if (std::exchange(bar_is_visible_, false)) write_in_order(stderr, erase_line);
}

void Progress::end_line() {
  if (std::exchange(line_has_ended_, true)) return;
  erase();
  if (options_.leave && !options_.disable) write_in_order(stderr, status(seconds_now()) + '\n');
}

void Progress::save_curve() {
  if (options_.curve_path.empty() || curve_.size() == saved_points_) return;
  curve_.save(options_.curve_path);
  saved_points_ = curve_.size();
}

void Progress::save_curve_or_report() {
  try {
    save_curve();
  } catch (const std::exception& error) {
    erase();
    write_in_order(stderr, fmt::format("Progress: the curve was not saved: {}\n", error.what()));
  }
}

}  // namespace spool
