// A LossCurve as SVG. fmt's numbers do not depend on the locale.

#include <fmt/format.h>
#include <spool/io/text.h>
#include <spool/nn/progress/loss_curve.h>
#include <spool/nn/progress/plot_axis.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

namespace spool {
namespace {

// In pixels. The margins to the left and right grow with the text in them.
constexpr double plot_width = 520, plot_top = 56, plot_bottom = 396;
constexpr double character_width = 8, legend_row = 22;

/// Okabe and Ito's, which colour-blind readers can tell apart.
constexpr std::array colours = {"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"};
constexpr std::array dashes = {"none", "7 5", "1 5"};

std::string shortened(std::string_view text) { return detail::io::one_line(text, 80); }

/// `line` has no control characters, and is valid UTF-8.
std::string xml_escaped(std::string line) {
  // XML has no spelling for U+FFFE and U+FFFF.
  constexpr std::pair<std::string_view, std::string_view> replacements[] = {
      {"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\xEF\xBF\xBE", "?"}, {"\xEF\xBF\xBF", "?"}};
  for (const auto& [from, to] : replacements) {
    for (auto at = line.find(from); at != std::string::npos; at = line.find(from, at + to.size())) {
      line.replace(at, from.size(), to);
    }
  }
  return line;
}

}  // namespace

class LossCurve::Picture {
 public:
  Picture(const LossCurve& curve, const std::vector<double>& xs, const std::vector<double>& losses)
      : across_(detail::PlotAxis::for_steps(xs)), up_(detail::PlotAxis::for_losses(losses)) {
    for (const auto& tick : up_.ticks()) left_ = std::max(left_, 44 + width_of(tick.label));
    draw_grid();
    draw_labels(curve.options_);
    for (std::size_t i = 0; i < curve.series_.size(); ++i) draw_series(curve.series_[i], i);
  }

  std::string svg() const {
    return fmt::format(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{0}' height='{1}' viewBox='0 0 {0} {1}' "
        "font-family='sans-serif' font-size='13'>\n"
        "<rect width='{0}' height='{1}' fill='white'/>\n{2}</svg>\n",
        std::ceil(std::max(width_, left_ + plot_width + 60)), height_, body_);
  }

 private:
  static double width_of(const std::string& text) {
    return character_width * static_cast<double>(text.size());
  }
  double x_at(double share) const { return left_ + plot_width * share; }
  static double y_at(double share) { return std::lerp(plot_bottom, plot_top, share); }

  void text(double x, double y, const std::string& line, std::string_view attributes = "") {
    body_ += fmt::format("<text x='{:.1f}' y='{:.1f}' {}>{}</text>\n", x, y, attributes,
                         xml_escaped(line));
  }

  void path(std::string_view name, const std::string& commands, std::string_view attributes = "") {
    if (commands.empty()) return;
    body_ += fmt::format("<path class='{}' d='{}' {}/>\n", name, commands, attributes);
  }

  void draw_grid() {
    std::string lines;
    for (const auto& [share, label] : across_.ticks()) {
      lines += fmt::format("M{:.1f} {}V{}", x_at(share), plot_top, plot_bottom);
      text(x_at(share), plot_bottom + 20, label, "text-anchor='middle'");
    }
    for (const auto& [share, label] : up_.ticks()) {
      lines += fmt::format("M{} {:.1f}h{}", left_, y_at(share), plot_width);
      text(left_ - 8, y_at(share) + 4, label, "text-anchor='end'");
    }
    path("grid", lines, "stroke='#e4e4e4'");
  }

  void draw_labels(const LossCurveOptions& options) {
    const std::string title = shortened(options.title);
    text(left_, plot_top - 26, title, "font-size='17'");
    width_ = left_ + 1.3 * width_of(title);
    text(x_at(0.5), plot_bottom + 45, shortened(options.x_label), "text-anchor='middle'");
    text(-y_at(0.5), 20, shortened(options.y_label),
         "text-anchor='middle' transform='rotate(-90)'");
  }

  void draw_series(const Series& series, std::size_t index) {
    std::string ranges, means, dots, crosses;
    int64_t not_finite = 0;
    const std::vector<Bucket>& buckets = series.buckets;
    for (std::size_t i = 0; i < buckets.size(); ++i) {
      const Bucket& bucket = buckets[i];
      const double x = x_at(across_.share(bucket.x));
      not_finite += bucket.points - bucket.finite;
      if (bucket.finite < bucket.points) {
        crosses += fmt::format("M{:.1f} {}l6 6m0-6l-6 6", x - 3, plot_top - 12);
      }
      if (bucket.finite == 0) continue;
      if (bucket.low < bucket.high) {
        ranges += fmt::format("M{:.1f} {:.1f}V{:.1f}", x, y_at(up_.share(bucket.low)),
                              y_at(up_.share(bucket.high)));
      }
      const std::string point = fmt::format("{:.1f} {:.1f}", x, y_at(up_.share(bucket.mean)));
      const bool starts = i == 0 || buckets[i - 1].finite == 0;
      const bool ends = i + 1 == buckets.size() || buckets[i + 1].finite == 0;
      means += (starts ? "M" : "L") + point;
      if (buckets.size() <= 30 || (starts && ends)) dots += "M" + point + "h.1";
    }

    const double legend_x = x_at(1) + 20;
    const double legend_y = plot_top + 10 + legend_row * static_cast<double>(index);
    const std::string dash =
        fmt::format("stroke-dasharray='{}'", dashes[index / colours.size() % dashes.size()]);
    body_ += fmt::format(
        "<g fill='none' stroke='{}' stroke-width='2' stroke-linecap='round' "
        "stroke-linejoin='round'>\n",
        colours[index % colours.size()]);
    path("range", ranges, "opacity='0.25'");
    path("mean", means, dash);
    path("dots", dots, "stroke-width='6'");
    path("not-finite", crosses, "stroke-width='1.5'");
    path("legend", fmt::format("M{} {}h24", legend_x, legend_y), dash);
    body_ += "</g>\n";

    std::string name = shortened(series.name);
    if (not_finite > 0) name += fmt::format(" ({} not finite)", not_finite);
    text(legend_x + 32, legend_y + 4, name);
    width_ = std::max(width_, legend_x + 44 + width_of(name));
    height_ = std::max(height_, legend_y + legend_row);
  }

  detail::PlotAxis across_, up_;
  double left_ = 0, width_ = 0, height_ = plot_bottom + 60;
  std::string body_;
};

std::string LossCurve::svg() const {
  std::vector<double> xs, losses;
  for (const Series& series : series_) {
    for (const Bucket& bucket : series.buckets) {
      xs.push_back(bucket.x);
      if (bucket.finite > 0) losses.insert(losses.end(), {bucket.low, bucket.high});
    }
  }
  return Picture(*this, xs, losses).svg();
}

}  // namespace spool
