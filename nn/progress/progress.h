#pragma once

#include <spool/nn/progress/loss_curve.h>
#include <spool/tensor/tensor.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace spool {

struct ProgressOptions {
  /// What the line starts with, and the curve's title.
  std::string label = {};
  /// The SVG file for the curve of the losses. If it is empty, none is written.
  std::string curve_path = {};
  /// How many steps are done already, in a run that resumes.
  int64_t initial = 0;
  /// Leaves a last line behind. Otherwise the bar is erased at the end.
  bool leave = true;
  /// The seconds between the lines of a log, and between writes of the curve, or `none` for never.
  std::optional<double> interval = 30;
  /// Shows no progress and writes no file, as for all ranks but one.
  bool disable = false;
};

/// Shows on stderr how far a loop has come: as a bar on a terminal, and elsewhere as a plain line
/// now and then. It finishes at the last step, or else when it is destroyed.
class Progress {
 public:
  /// For `total` steps, or for an unknown number. Throws if the curve's file cannot be made.
  explicit Progress(std::optional<int64_t> total = {}, ProgressOptions options = {});
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  /// Counts a step.
  void step();
  /// Counts a step, shows its loss, and adds that to the curve's series "training".
  void step(double loss);
  /// The same for a tensor of one element, of which only the value is kept.
  void step(const Tensor& loss);
  /// The steps so far, with the initial ones.
  int64_t count() const { return count_; }
  /// The losses so far, to which you may add other series.
  LossCurve& curve() { return curve_; }

  /// Changes what the line starts with.
  void set_label(std::string label);
  /// Prints a line on stdout, above the bar.
  void print(std::string_view line);
  /// Ends the line and writes the curve. Only here does a failed write throw: elsewhere it is
  /// reported on stderr, so that it cannot end a run before the model is saved.
  void finish();

 private:
  std::string status(double now) const;
  void draw(double now);
  void erase();
  void end_line();
  void save_curve();
  void save_curve_or_report();

  std::optional<int64_t> total_;
  ProgressOptions options_;
  LossCurve curve_;
  int64_t count_;
  int64_t saved_points_ = 0;
  std::optional<double> loss_;
  /// In seconds of a steady clock.
  double started_at_, drawn_at_, logged_at_;
  bool on_terminal_;
  bool bar_is_visible_ = false;
  bool line_has_ended_ = false;
};

}  // namespace spool
