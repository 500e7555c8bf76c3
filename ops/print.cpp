// Prints a tensor as PyTorch does, with its defaults.

#include <spool/autograd/inspect.h>
#include <spool/ops/print.h>
#include <spool/ops/support.h>

#include <algorithm>
#include <cmath>
#include <ostream>

namespace spool {
namespace {

constexpr int64_t most_shown_whole = 1000;
constexpr int64_t edge_items = 3;
constexpr int64_t line_width = 80;
constexpr std::string_view prefix = "tensor(";

using Writer = std::function<std::string(const Scalar&)>;

bool is_elided(const Tensor& x, int64_t axis) {
  return x.numel() > most_shown_whole && x.size(axis) > 2 * edge_items;
}

/// The elements that are shown, in row-major order.
std::vector<Scalar> shown_values(const Tensor& x) {
  Tensor shown = x.detach();
  for (int64_t axis = x.ndim() - 1; axis >= 0; --axis) {
    if (is_elided(x, axis)) {
      shown = shown.unfold(axis, edge_items, x.size(axis) - edge_items).movedim(-1, axis + 1);
      shown = shown.flatten(axis, axis + 1);
    }
  }
  const auto as_scalars = [](const auto& values) {
    return std::vector<Scalar>(values.begin(), values.end());
  };
  if (x.is_floating_point()) return as_scalars(shown.to_vector<double>());
  std::vector<Scalar> values = as_scalars(shown.to_vector<int64_t>());
  if (x.dtype() == bool_) {
    for (Scalar& value : values) value = value.to<bool>();
  }
  return values;
}

/// Whether a value affects the notation and the width of the columns.
bool sets_format(const Scalar& value) {
  return !value.is_floating_point() ||
         (std::isfinite(value.to<double>()) && value.to<double>() != 0);
}

/// How numbers are written: by `custom` if there is one, or else with this many decimals.
struct Format {
  const Writer* custom = nullptr;
  int precision = 4;
  /// Unset, the values choose.
  std::optional<bool> scientific = {};
};

Writer default_writer(const std::vector<Scalar>& values, const Format& format) {
  bool all_whole = !format.scientific.has_value();
  double smallest = INFINITY;
  double largest = 0;
  for (const Scalar& value : values) {
    if (!sets_format(value)) continue;
    const double magnitude = std::fabs(value.to<double>());
    all_whole &= magnitude == std::ceil(magnitude);
    smallest = std::min(smallest, magnitude);
    largest = std::max(largest, magnitude);
  }
  const bool scientific =
      format.scientific.value_or(largest / smallest > 1000 || largest > 1e8 || smallest < 1e-4);
  const int precision = format.precision;
  return [=](const Scalar& value) -> std::string {
    if (value.dtype() == bool_) return value.to<bool>() ? "True" : "False";
    if (!value.is_floating_point()) return to_string(value);
    const auto number = value.to<double>();
    if (std::isnan(number)) return "nan";
    if (scientific || std::isinf(number)) return fmt::format("{:.{}e}", number, precision);
    return all_whole ? fmt::format("{:.0f}.", number) : fmt::format("{:.{}f}", number, precision);
  };
}

/// The text of each element that is shown, and the width of a column.
struct Cells {
  std::vector<std::string> texts;
  size_t width = 1;
};

/// The two parts of complex values choose their notations separately.
Cells cells_of(const Tensor& x, const Format& format) {
  if (x.is_complex()) {
    Cells cells = cells_of(x.detach().real(), format);
    const Cells imaginary = cells_of(x.detach().imag(), format);
    for (size_t i = 0; i < cells.texts.size(); ++i) {
      std::string_view part = imaginary.texts[i];
      while (part.starts_with(' ')) part.remove_prefix(1);
      const bool has_sign = part.starts_with('-') || part.starts_with('+');
      cells.texts[i] += fmt::format("{}{}j", has_sign ? "" : "+", part);
    }
    cells.width += imaginary.width + 1;
    return cells;
  }
  const std::vector<Scalar> values = shown_values(x);
  const Writer write = format.custom != nullptr ? *format.custom : default_writer(values, format);
  Cells cells;
  for (const Scalar& value : values) {
    cells.texts.push_back(write(value));
    if (format.custom != nullptr || sets_format(value)) {
      cells.width = std::max(cells.width, cells.texts.back().size());
    }
  }
  for (std::string& text : cells.texts) text = fmt::format("{:>{}}", text, cells.width);
  return cells;
}

class Printer {
 public:
  Printer(const Tensor& x, const Format& format)
      : x_(x), text_(prefix), cells_(cells_of(x, format)) {}

  std::string print() && {
    if (x_.numel() == 0) {
      text_ += "[]";
    } else {
      print_from(0);
    }
    print_suffixes();
    return std::move(text_) + ")";
  }

 private:
  void print_from(int64_t axis) {
    if (axis == x_.ndim()) {
      text_ += cells_.texts[next_cell_++];
      return;
    }
    const bool elided = is_elided(x_, axis);
    const bool is_row = axis == x_.ndim() - 1;
    const int64_t indent = std::ssize(prefix) + axis;
    const int64_t per_line =
        std::max<int64_t>(1, (line_width - indent) / static_cast<int64_t>(cells_.width + 2));
    text_ += '[';
    for (int64_t i = 0; i < (elided ? 2 * edge_items + 1 : x_.size(axis)); ++i) {
      if (i > 0 && is_row && i % per_line != 0) {
        text_ += ", ";
      } else if (i > 0) {
        text_ += ',' + std::string(is_row ? 1 : x_.ndim() - axis - 1, '\n') +
                 std::string(indent + 1, ' ');
      }
      if (elided && i == edge_items) {
        text_ += is_row ? " ..." : "...";
      } else {
        print_from(axis + 1);
      }
    }
    text_ += ']';
  }

  void print_suffixes() {
    // PyTorch counts two more on the last line of the values than it holds.
    line_ = std::ssize(text_) - static_cast<int64_t>(text_.rfind('\n') + 1) + 2;
    if (!x_.device().is_cpu()) add_suffix("device='" + to_string(x_.device()) + "'");
    if (x_.numel() == 0 && x_.ndim() != 1) {
      const std::string sizes = to_string(x_.shape());
      add_suffix("size=(" + sizes.substr(1, sizes.size() - 2) + ")");
    }
    const bool values_show_dtype =
        x_.numel() != 0 && (x_.dtype() == int64 || x_.dtype() == bool_ || x_.dtype() == complex64);
    if (x_.dtype() != float32 && !values_show_dtype) add_suffix("dtype=" + to_string(x_.dtype()));
    if (!x_.is_leaf()) {
      add_suffix(fmt::format("grad_fn=<{}>", detail::last_op(x_)));
    } else if (x_.requires_grad()) {
      add_suffix("requires_grad=True");
    }
  }

  void add_suffix(const std::string& suffix) {
    const bool wraps = line_ + std::ssize(suffix) + 2 > line_width;
    text_ += (wraps ? ",\n" + std::string(prefix.size(), ' ') : ", ") + suffix;
    line_ = (wraps ? std::ssize(prefix) : line_ + 2) + std::ssize(suffix);
  }

  const Tensor& x_;
  std::string text_;
  Cells cells_;
  size_t next_cell_ = 0;
  int64_t line_ = 0;
};

std::string printed(const Tensor& x, const Format& format) {
  return x.defined() ? Printer(x, format).print() : "tensor(undefined)";
}

}  // namespace

std::string detail::to_string_with(const Tensor& x, const Writer& write) {
  return printed(x, {.custom = &write});
}

std::string to_string(const Tensor& tensor) { return printed(tensor, {}); }

std::ostream& operator<<(std::ostream& stream, const Tensor& tensor) {
  Format format;
  const auto notation = stream.flags() & std::ios::floatfield;
  if (notation == std::ios::fixed || notation == std::ios::scientific) {
    format.scientific = notation == std::ios::scientific;
  }
  // A new stream's precision is 6, which must not replace PyTorch's 4.
  if (stream.precision() >= 0 && (format.scientific || stream.precision() != 6)) {
    format.precision = static_cast<int>(stream.precision());
  }
  return stream << printed(tensor, format);
}

}  // namespace spool
