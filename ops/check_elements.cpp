#include <spool/ops/check_elements.h>
#include <spool/ops/copy.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/support.h>

namespace spool::detail {

void check_elements(const char* op, std::string_view name, const Tensor& x, const Tensor& valid,
                    std::string_view requirement) {
  if (is_true(valid.all())) return;
  auto rest = to(valid, uint8).argmin().item<int64_t>();
  Shape position = shape_of(valid);
  for (int64_t axis = position.size() - 1; axis >= 0; --axis) {
    const int64_t size = std::exchange(position[axis], rest % position[axis]);
    rest /= size;
  }
  Tensor element = detach(x).expand(shape_of(valid));
  for (const int64_t index : position) element = element.select(0, index);
  // The shortest digits of a float32 are fewer than those of the same number as a double.
  const std::string value = compute_type(x.dtype()) == float32
                                ? format_message("{}", element.item<float>())
                                : format_message("{}", element.item<double>());
  fail("{}: {} is {}{}; it must be {}", op, name, value,
       position.empty() ? "" : " at " + to_string(position), requirement);
}

void check_finite(const char* op, std::string_view name, const Tensor& x) {
  check_elements(op, name, x, isfinite(x), "finite");
}

void check_positive(const char* op, std::string_view name, const Tensor& x) {
  check_elements(op, name, x, (x > 0) & isfinite(x), "positive and finite");
}

void check_not_negative(const char* op, std::string_view name, const Tensor& x) {
  check_elements(op, name, x, (x >= 0) & isfinite(x), "0 or more, and finite");
}

void check_unit_interval(const char* op, std::string_view name, const Tensor& x) {
  check_elements(op, name, x, (x >= 0) & (x <= 1), "from 0 to 1");
}

}  // namespace spool::detail
