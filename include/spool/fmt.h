#pragma once

// Lets fmt print spool's types. A tensor's format applies to each element:
// `fmt::print("{:.2f}", x)`. Link fmt yourself, or define FMT_HEADER_ONLY.

#include <fmt/format.h>
#include <spool/ops/print.h>
#include <spool/tensor/index.h>

#include <algorithm>
#include <string>

template <>
struct fmt::formatter<spool::Tensor> {
  constexpr auto parse(fmt::format_parse_context& context) {
    const auto* end = context.begin();
    while (end != context.end() && *end != '}') ++end;
    spec_ = {context.begin(), static_cast<size_t>(end - context.begin())};
    return end;
  }

  template <class Context>
  auto format(const spool::Tensor& x, Context& context) const {
    const std::string text =
        spec_.size() == 0
            ? to_string(x)
            : spool::detail::to_string_with(x, [this](const auto& value) { return write(value); });
    return std::copy(text.begin(), text.end(), context.out());
  }

 private:
  std::string write(const spool::Scalar& value) const {
    const std::string spec(spec_.data(), spec_.size());
    const std::string pattern = "{:" + spec + "}";
    if (value.is_floating_point() || spec.find_first_of(".eEfFgG") != std::string::npos) {
      return fmt::format(fmt::runtime(pattern), value.to<double>());
    }
    return fmt::format(fmt::runtime(pattern), value.to<int64_t>());
  }

  fmt::string_view spec_;
};

template <>
struct fmt::formatter<spool::Indexed> : fmt::formatter<spool::Tensor> {};

namespace spool::detail {

template <class T>
struct NameFormatter : fmt::formatter<fmt::string_view> {
  template <class Context>
  auto format(const T& value, Context& context) const {
    return fmt::formatter<fmt::string_view>::format(to_string(value), context);
  }
};

}  // namespace spool::detail

template <>
struct fmt::formatter<spool::Shape> : spool::detail::NameFormatter<spool::Shape> {};
template <>
struct fmt::formatter<spool::DType> : spool::detail::NameFormatter<spool::DType> {};
template <>
struct fmt::formatter<spool::Device> : spool::detail::NameFormatter<spool::Device> {};
