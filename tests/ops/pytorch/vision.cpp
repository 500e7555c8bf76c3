// The ops of tests/fixtures/groups/vision.py.

#include <algorithm>

#include "tests/ops/pytorch/replay.h"

using namespace spool;
using namespace spool::test;

namespace {

/// `names` are in the order of the enumerators.
template <class Enum>
Enum named(const Argument& given, std::initializer_list<const char*> names) {
  return static_cast<Enum>(std::find(names.begin(), names.end(), given.word) - names.begin());
}

Interpolation mode_in(const Argument& given) {
  return named<Interpolation>(
      given, {"nearest", "nearest-exact", "linear", "bilinear", "bicubic", "trilinear", "area"});
}

Shape list_in(const Argument& given) { return given.is_none() ? Shape() : given.shape(); }

bool flag_in(const Argument& given) { return !given.is_none() && given.flag(); }

ScaleFactor factors_in(const Argument& given) {
  if (!given.is_list()) return given.is_none() ? ScaleFactor() : ScaleFactor(given.real());
  ScaleFactor factors;
  for (const Argument& each : given.items) factors.values.push_back(each.real());
  return factors;
}

ConvOptions conv_options(const Arguments& a) {
  const Shape padding =
      a[4].word.empty() ? S(4) : Shape(a[4].word == "same" ? Padding::same : Padding::valid);
  return {S(3), padding, S(5), I(6),
          named<PadMode>(a[7], {"zeros", "reflect", "replicate", "circular"})};
}

#define ADAPTIVE_MAX(name) OP(name, name##_with_indices(X, S(1)))

// clang-format off
constexpr Replay replays[] = {
  CALL(interpolate, X, {list_in(a[1]), factors_in(a[2]), mode_in(a[3]), flag_in(a[4]), flag_in(a[5]), B(6)})
  CALL(grid_sample, X, T(1), {mode_in(a[2]), named<GridPadding>(a[3], {"zeros", "border", "reflection"}), flag_in(a[4])})
  CALL(affine_grid, X, S(1), B(2))
  CALL(pixel_shuffle, X, I(1))
  CALL(pixel_unshuffle, X, I(1))
  CALL(conv1d, X, T(1), T(2), conv_options(a))
  CALL(conv2d, X, T(1), T(2), conv_options(a))
  CALL(conv3d, X, T(1), T(2), conv_options(a))
  CALL(conv_transpose3d, X, T(1), T(2), {S(3), S(4), S(5), I(6), S(7)})
  OP(max_pool3d, max_pool3d_with_indices(X, S(1), {list_in(a[2]), S(3), S(4), B(5)}))
  CALL(avg_pool3d, X, S(1), {list_in(a[2]), S(3), B(4), B(5), a[6].optional_integer()})
  CALL(adaptive_avg_pool3d, X, S(1))
  ADAPTIVE_MAX(adaptive_max_pool1d) ADAPTIVE_MAX(adaptive_max_pool2d) ADAPTIVE_MAX(adaptive_max_pool3d)
  CALL(box_iou, X, T(1))
  CALL(nms, X, T(1), R(2))
  CALL(batched_nms, X, T(1), T(2), R(3))
  CALL(roi_align, X, T(1), S(2), {R(3), I(4), B(5)})
};
// clang-format on

}  // namespace

TEST_CASE("the vision ops give PyTorch's answers") { check_fixtures("vision", replays); }
