#include <set>

#include "tests/image/support.h"
#include "tests/support/device.h"

namespace T = sp::transforms;
using Mode = T::InterpolationMode;
using Image = const sp::Tensor&;

namespace {

sp::Tensor input() { return fixtures().at("input").to(sp::test::test_device()); }

/// Five small grey images, each darker than the last.
sp::Tensor batch_from(Image x) {
  const sp::Tensor divisors = sp::arange(1, 6, {.device = x.device()}).view({5, 1, 1, 1});
  return (x[{sp::Slice(0, 1), sp::Slice(0, 3), sp::Slice(0, 4)}] / divisors).to(x.dtype());
}

/// [1, height, width], in which each pixel is 1 + its position in row-major order.
sp::Tensor numbered(int64_t height, int64_t width) {
  return sp::arange(1, height * width + 1).view({1, height, width});
}

struct Case {
  const char* name;
  sp::Tensor (*apply)(Image x);
  /// The levels by which a uint8 result may differ, where a value close to a step is rounded.
  double levels = 0;
};

const Case image_cases[] = {
    {"max_size",
     [](Image x) {
       return T::resize(x, 6, {Mode::nearest, 7});
     }},
    {"crop", [](Image x) { return T::crop(x, -1, 6, 4, 8); }},
    {"center_crop",
     [](Image x) {
       return T::center_crop(x, {4, 5});
     }},
    {"center_crop_padded",
     [](Image x) {
       return T::center_crop(x, {10, 3});
     }},
    {"rotate", [](Image x) { return T::rotate(x, 33, {.fill = 1}); }},
    {"rotate_bilinear", [](Image x) { return T::rotate(x, -100, {Mode::bilinear}); }, 1},
    {"brightness", [](Image x) { return T::adjust_brightness(x, 1.3); }},
    {"contrast", [](Image x) { return T::adjust_contrast(x, 0.6); }, 1},
    {"saturation", [](Image x) { return T::adjust_saturation(x, 1.7); }, 1},
    {"hue", [](Image x) { return T::adjust_hue(x, -0.3); }, 1},
    {"grayscale", [](Image x) { return T::rgb_to_grayscale(x); }, 1},
    {"to_bytes",
     [](Image x) { return T::convert_image_dtype(T::convert_image_dtype(x).square(), sp::uint8); }},
    {"normalize",
     [](Image x) {
       return T::normalize(T::convert_image_dtype(x).narrow(-3, 0, 2), {0.4, 0.5}, {0.2, 0.3});
     }},
};

const Case grid_cases[] = {
    {"grid",
     [](Image x) {
       return sp::make_grid(batch_from(x), {3, 1, false, {}, false, 1});
     }},
    {"grid_normalized",
     [](Image x) {
       return sp::make_grid(batch_from(x), {8, 0, true});
     }},
    {"grid_each",
     [](Image x) {
       return sp::make_grid(batch_from(x), {8, 0, true, {}, true});
     }},
};

void check_against_torchvision(const Case& each) {
  const std::string name = each.name;
  CAPTURE(name);
  for (Image x : {input(), input() / 255}) {
    const sp::Tensor expected = fixtures().at(to_string(x.dtype()) + "/" + name);
    check_close(each.apply(x), expected, expected.dtype() == sp::uint8 ? each.levels : 1e-4);
  }
}

}  // namespace

TEST_CASE("resize gives Pillow's bytes and torchvision's floats") {
  const std::pair<std::string, Mode> modes[] = {{"nearest", Mode::nearest},
                                                {"nearest-exact", Mode::nearest_exact},
                                                {"bilinear", Mode::bilinear},
                                                {"bicubic", Mode::bicubic}};
  int count = 0;
  for (const auto& [mode_name, mode] : modes) {
    for (const auto& entry : fixtures()) {
      if (!entry.first.starts_with("resize/" + mode_name + "/")) continue;
      CAPTURE(entry.first);
      Image expected = entry.second;
      const sp::Tensor x = expected.is_floating_point() ? input().narrow(0, 0, 1) / 255 : input();
      check_close(T::resize(x, {expected.size(1), expected.size(2)}, {mode}), expected, 1e-5);
      ++count;
    }
  }
  CHECK(count >= 30);
}

TEST_CASE("resize handles large and long images, batches, halves, masks and NaN") {
  // The small result gathers its taps in groups, and the batch singly.
  const sp::Tensor image = noise({3, 50, 70});
  check_close(T::resize(image.expand({30, -1, -1, -1}), 30)[29], T::resize(image, 30));
  CHECK(T::resize(image.mT(), 30).shape() == sp::Shape{3, 42, 30});
  CHECK(T::resize(sp::zeros({0, 3, 4, 4}), 2).shape() == sp::Shape{0, 3, 2, 2});
  check_close(T::resize(sp::ones({100'000, 1}), {1, 100'000}), sp::ones({1, 100'000}), 1e-5);

  const sp::Tensor halves = (image / 255).to(sp::bfloat16);
  check_close(T::resize(halves, 9), T::resize(halves.to(sp::float32), 9).to(sp::bfloat16));
  check_close(T::resize(numbered(2, 4), {1, 2}, {Mode::nearest}), sp::tensor({{{1, 3}}}));

  sp::Tensor spotted = sp::zeros({40, 40});
  spotted[{20, 20}] = NAN;
  CHECK(T::resize(spotted, 20).isnan().sum().item<int>() == 4);
}

TEST_CASE("transforms and grids give torchvision's values") {
  for (const Case& each : image_cases) check_against_torchvision(each);
  for (const Case& each : grid_cases) check_against_torchvision(each);
  check_close(T::horizontal_flip(numbered(2, 2)), sp::tensor({{{2, 1}, {4, 3}}}));
  check_close(T::vertical_flip(numbered(2, 2)), sp::tensor({{{3, 4}, {1, 2}}}));
  check_close(T::rotate(numbered(2, 2), 90), sp::tensor({{{2, 4}, {1, 3}}}));
  check_close(T::crop(numbered(2, 2), INT64_MAX, INT64_MIN, 1, 2), sp::tensor({{{0, 0}}}));
  check_close(T::rgb_to_grayscale(sp::full({3, 1, 1}, 255, {sp::uint8}), 3),
              sp::full({3, 1, 1}, 255, {sp::uint8}));
  check_close(
      sp::make_grid(sp::tensor({{-2, 0, 1}}), {.normalize = true, .value_range = {{-1, 1}}}),
      sp::tensor({0.0, 0.5, 1.0}).expand({3, 1, 3}));
}

TEST_CASE("each image of a batch is transformed as it would be alone, and is left unchanged") {
  const sp::Tensor batch = noise({2, 9, 12, 3}).permute({0, 3, 1, 2});
  for (const Case& each : image_cases)
    check_close(each.apply(batch)[1], each.apply(batch[1]), 1e-6);
  check_close(batch, noise({2, 9, 12, 3}).permute({0, 3, 1, 2}));
}

TEST_CASE("transforms of floating images are differentiable") {
  sp::Generator generator(2);
  const sp::Tensor x = sp::rand({3, 4, 5}, generator, {sp::float64}).requires_grad_();
  const auto transform = [](Image image) {
    const sp::Tensor turned = T::rotate(T::adjust_hue(image, 0.2), 20, {Mode::bilinear});
    return T::resize(T::adjust_contrast(turned, 0.8), {3, 7}, {Mode::bicubic}).square().sum();
  };
  transform(x).backward();
  const sp::Tensor step = 1e-6 * sp::randn(x.shape(), generator, {sp::float64});
  check_close((x.grad() * step).sum(), (transform(x + step) - transform(x - step)) / 2, 1e-12);
}

TEST_CASE("random_crop reaches every place of the padded image") {
  sp::Generator generator(3);
  const auto crops = [&](const sp::Shape& size, const T::RandomCropOptions& options) {
    std::set<Numbers> seen;
    for (int i = 0; i < 40; ++i) {
      seen.insert(values(T::random_crop(numbered(1, 2), size, options, generator)));
    }
    return std::vector(seen.begin(), seen.end());
  };
  using Crops = std::vector<Numbers>;
  CHECK(crops(1, {}) == Crops{{1}, {2}});
  CHECK(crops({1, 3}, {.padding = {1, 0}, .fill = 9}) == Crops{{1, 2, 9}, {9, 1, 2}});
  CHECK(crops({2, 3}, {.padding = {1, 0, 0, 1}}) == Crops{{0, 1, 2, 0, 0, 0}});
  CHECK(crops({1, 3}, {.pad_if_needed = true, .padding_mode = sp::PadMode::replicate}) ==
        Crops{{1, 1, 2}, {1, 2, 2}});
}

TEST_CASE("random rectangles have the area and the shape that were asked for") {
  sp::Generator generator(4);
  const sp::Tensor image = numbered(40, 50);
  std::set<int64_t> corners;
  for (int i = 0; i < 10; ++i) {
    // 200 pixels, twice as wide as high.
    const T::RandomResizedCropOptions options{{0.1, 0.1}, {2, 2}, Mode::nearest};
    const sp::Tensor part = T::random_resized_crop(image, {10, 20}, options, generator);
    const auto corner = part.min().item<int64_t>() - 1;
    check_close(part, T::crop(image, corner / 50, corner % 50, 10, 20));
    corners.insert(corner);

    // The ratio of an erased rectangle is the other way round.
    const sp::Tensor erased = T::random_erasing(image, {1, {0.1, 0.1}, {2, 2}, -1}, generator) < 0;
    CHECK(values(erased.sum(-2).unique()) == Numbers{0, 20});
    CHECK(values(erased.sum(-1).unique()) == Numbers{0, 10});
  }
  CHECK(corners.size() > 5);
  check_close(image, numbered(40, 50));
  // No draw fits, so the crop is at the centre and nothing is erased.
  check_close(T::random_resized_crop(image, {5, 50}, {{1, 1}, {10, 20}, Mode::nearest}),
              T::crop(image, 17, 0, 5, 50));
  check_close(T::random_erasing(image, {.p = 1, .scale = {1, 1}}), image);
  check_close(T::random_erasing(image, {.p = 0}), image);

  const sp::Tensor noisy =
      T::random_erasing(sp::zeros({3, 40, 50}), {1, {0.1, 0.1}, {2, 2}, {}}, generator);
  CHECK(noisy.square().sum().item<double>() == doctest::Approx(600).epsilon(0.2));
}

TEST_CASE("random flips, angles and colour factors follow their distributions") {
  sp::Generator generator(5);
  int horizontal = 0;
  int vertical = 0;
  std::set<double> brightness;
  std::set<double> corners;
  for (int i = 0; i < 200; ++i) {
    horizontal += values(T::random_horizontal_flip(numbered(2, 2), 0.2, generator))[0] == 2;
    vertical += values(T::random_vertical_flip(numbered(2, 2), 0.5, generator))[0] == 3;
    brightness.insert(values(T::color_jitter(sp::full({1, 1, 1}, 0.5), {0.4}, generator))[0]);
    if (i < 40) corners.insert(values(T::random_rotation(numbered(2, 2), 90, {}, generator))[0]);
  }
  CHECK(std::abs(horizontal - 40) < 20);
  CHECK(std::abs(vertical - 100) < 25);
  CHECK(*brightness.begin() == doctest::Approx(0.3).epsilon(0.01));
  CHECK(*brightness.rbegin() == doctest::Approx(0.7).epsilon(0.01));
  CHECK((corners.contains(2) && corners.contains(3) && !corners.contains(4)));

  const sp::Tensor image = noise({3, 4, 4});
  check_close(T::color_jitter(image, {}), image);
  for (const T::ColorJitterOptions& options :
       {T::ColorJitterOptions{.contrast = 0.9}, {.saturation = 0.9}, {.hue = 0.4}}) {
    CHECK(!sp::equal(T::color_jitter(image, options, generator), image));
  }
}

TEST_CASE("transforms refuse bad arguments by name") {
  const sp::Tensor x = noise({3, 4, 5});
  check_refusals({
      {"resize: an image is",
       [&] {
         T::resize(sp::zeros({3, 0, 5}), 2);
       }},
      {"resize: the size must be",
       [&] {
         T::resize(x, {2, 0});
       }},
      {"resize: max_size",
       [&] {
         T::resize(x, {2, 2}, {.max_size = 5});
       }},
      {"resize: it needs uint8", [&] { T::resize(x.to(sp::int64), 2); }},
      {"resize",
       [&] {
         T::resize(x, {INT32_MAX, INT32_MAX});
       }},
      {"center_crop", [&] { T::center_crop({}, 2); }},
      {"pad_if_needed", [&] { T::random_crop(x, 5); }},
      {"1, 2 or 4 counts",
       [&] {
         T::random_crop(x, 2, {.padding = {1, 2, 3}});
       }},
      {"upper bound of scale",
       [&] {
         T::random_resized_crop(x, 2, {.scale = {0.5, 0.1}});
       }},
      {"noise needs", [&] { T::random_erasing(x, {.value = {}}); }},
      {"random_horizontal_flip: p", [&] { T::random_horizontal_flip(x, 2); }},
      {"rotate: the angle", [&] { T::rotate(x, NAN); }},
      {"no bicubic", [&] { T::rotate(x, 1, {Mode::bicubic}); }},
      {"1 or 3 channels",
       [&] {
         T::adjust_hue(x.permute({1, 2, 0}), 0.1);
       }},
      {"color_jitter: hue", [&] { T::color_jitter(x, {.hue = 0.6}); }},
      {"adjust_contrast: the factor", [&] { T::adjust_contrast(x, -1); }},
      {"num_output_channels", [&] { T::rgb_to_grayscale(x, 2); }},
      {"not int32", [&] { T::convert_image_dtype(x, sp::int32); }},
      {"convert_image_dtype", [&] { T::normalize(x, {0.5}, {0.5}); }},
      {"mean has 2",
       [&] {
         T::normalize(x / 255, {0.5, 0.5}, {0.5});
       }},
      {"std must not", [&] { T::normalize(x / 255, {0.5}, {0}); }},
      {"nrow 0", [&] { sp::make_grid(x, {.nrow = 0}); }},
      {"set normalize", [&] { sp::make_grid(x, {.scale_each = true}); }},
  });
}

TEST_CASE("a quarter turn loses no pixel where the sides differ by an odd number") {
  const sp::Tensor image = sp::arange(4 * 7).view({4, 7});
  // Pillow's columns.
  check_close(sp::transforms::rotate(image, 90).narrow(1, 1, 4),
              image.narrow(1, 2, 4).mT().flip(0));
  check_close(sp::transforms::rotate(image, 270).narrow(1, 2, 4),
              image.narrow(1, 2, 4).mT().flip(1));
}
