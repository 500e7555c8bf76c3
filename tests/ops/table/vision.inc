// ops/vision/. Libtorch has no ops on boxes, so it composes them or computes the same another way.

const int64_t volume_side = is_small ? 3 : 16;
const Input volumes = {{2, channels, volume_side, volume_side + 1, is_small ? 2 : 2 * volume_side}};
const Input filters_3d = {{channels / 2, channels, 2, 3, 2}, {-0.1, 0.1}};
const Input transposed_filters_3d = {{channels, channels / 2, 2, 2, 2}, {-0.1, 0.1}};
const Input small_images = {{batch, channels, side / 2, side / 2 + 1}};
const Input photos = {{batch, 3, is_small ? n : n / 4, is_small ? n : n / 4}, {0, 9}};
const Input image_grid = {{batch, side, is_small ? 2 : side, 2}, {-1.1, 1.1}};
const Input volume_grid = {{2, volume_side, 2, 2 * volume_side, 3}, {-1.1, 1.1}};

OP("interpolate nearest", EITHER(interpolate(a, {.scale_factor = 2}), upsample_nearest2d(a, {2 * a.size(2), 2 * a.size(3)})), small_images);
OP("interpolate linear", EITHER(interpolate(a, {.size = 2 * n, .mode = Interpolation::linear}), upsample_linear1d(a, {2 * n}, false)), signals);
OP("interpolate bilinear", EITHER(interpolate(a, {.scale_factor = 2, .mode = Interpolation::bilinear}), upsample_bilinear2d(a, {2 * a.size(2), 2 * a.size(3)}, false)), small_images);
OP("interpolate bicubic", EITHER(interpolate(a, {.scale_factor = 2, .mode = Interpolation::bicubic}), upsample_bicubic2d(a, {2 * a.size(2), 2 * a.size(3)}, false)), small_images);
OP("interpolate trilinear", EITHER(interpolate(a, {.size = a.size(3) + 2, .mode = Interpolation::trilinear}), upsample_trilinear3d(a, {a.size(3) + 2, a.size(3) + 2, a.size(3) + 2}, false)), volumes);
OP("interpolate antialias", EITHER(interpolate(a, {.size = a.size(2) / 2, .mode = Interpolation::bilinear, .antialias = true}), _upsample_bilinear2d_aa(a, {a.size(2) / 2, a.size(2) / 2}, false)), photos);
OP("grid_sample", EITHER(grid_sample(a, b), grid_sampler(a, b, 0, 0, false)), small_images, image_grid).is(wide_dtypes);
OP("grid_sample bicubic", EITHER(grid_sample(a, b, {Interpolation::bicubic, GridPadding::reflection}), grid_sampler(a, b, 2, 2, false)), {{batch, 3, side, side}}, image_grid).is(wide_dtypes);
OP("grid_sample volumes", EITHER(grid_sample(a, b), grid_sampler(a, b, 0, 0, false)), volumes, volume_grid).is(wide_dtypes);
OP("affine_grid", EITHER(affine_grid(a, {a.size(0), 1, n / 4 + 1, n / 4 + 2}), affine_grid_generator(a, {a.size(0), 1, n / 4 + 1, n / 4 + 2}, false)), {{batch, 2, 3}, below_one});
OP("pixel_shuffle", pixel_shuffle(a, 2), {{batch, 2 * channels, side / 2, side}});
OP("pixel_unshuffle", pixel_unshuffle(a, 2), {{batch, channels, side / 2 * 2, side / 2 * 2}});

OP("conv2d reflect", EITHER(conv2d(a, b, c, {.padding = Padding::same, .padding_mode = PadMode::reflect}), conv2d(reflection_pad2d(a, {1, 1, 1, 1}), b, c)), images, filters_2d, per_channel);
OP("conv3d", conv3d(a, b, c), volumes, filters_3d, {{channels / 2}});
OP("conv_transpose3d", EITHER(conv_transpose3d(a, b, c, {.stride = 2}), conv_transpose3d(a, b, c, {2, 2, 2})), volumes, transposed_filters_3d, {{channels / 2}});
OP("batch_norm volumes", EITHER(batch_norm(a, {}, {}, b, c, {.training = true}), batch_norm(a, b, c, {}, {}, true, 0.1, 1e-5, false)), volumes, per_channel, per_channel);
OP("max_pool3d", max_pool3d(a, 2), volumes).is(breaks_ties);
OP("max_pool3d_with_indices", max_pool3d_with_indices(a, 2), volumes).is(breaks_ties);
OP("avg_pool3d", avg_pool3d(a, 2), volumes);
OP("adaptive_avg_pool3d", adaptive_avg_pool3d(a, {2, 3, 2}), volumes);
OP("adaptive_max_pool1d", adaptive_max_pool1d(a, 3), signals).is(breaks_ties);
OP("adaptive_max_pool2d", adaptive_max_pool2d(a, {3, 3}), images).is(breaks_ties);
OP("adaptive_max_pool3d", adaptive_max_pool3d(a, {2, 3, 2}), volumes).is(breaks_ties);
OP("adaptive_max_pool1d_with_indices", EITHER(adaptive_max_pool1d_with_indices(a, 4), adaptive_max_pool1d(a, 4)), signals).is(breaks_ties);
OP("adaptive_max_pool2d_with_indices", EITHER(adaptive_max_pool2d_with_indices(a, 4), adaptive_max_pool2d(a, {4, 4})), images).is(breaks_ties);
OP("adaptive_max_pool3d_with_indices", EITHER(adaptive_max_pool3d_with_indices(a, 2), adaptive_max_pool3d(a, {2, 2, 2})), volumes).is(breaks_ties);

// Each box runs from a corner in `a` to one in `b`. Libtorch's side is torchvision's own steps.
OP("box_iou", EITHER(box_iou(cat({a, b}, 1), cat({a - 1, b + 1}, 1)), ([](const Tensor& low, const Tensor& high) { const Tensor shared = (minimum(high.unsqueeze(1), high + 1) - maximum(low.unsqueeze(1), low - 1)).clamp_min(0).prod(2); return shared / ((high - low).prod(1, true) + (high - low + 2).prod(1) - shared); }(a, b))), {{n / 2, 2}, {1, 4}}, {{n / 2, 2}, {5, 9}}).is(wide_dtypes);
// Over a whole image, two samples along each side of a cell are a resize and an average.
OP("roi_align", EITHER(roi_align(a, cat({arange(a.size(0)).unsqueeze(1), tensor({0, 0, a.size(3), a.size(2)}).expand({a.size(0), 4})}, 1), a.size(2), {.sampling_ratio = 2, .aligned = true}), avg_pool2d(upsample_bilinear2d(a, {2 * a.size(2), 2 * a.size(2)}, false), 2)), small_images);

#ifdef BENCH_LIBTORCH
// The greedy algorithm as a plain loop, in which only boxes of one category compete.
static const auto plain_nms = [](const Tensor& boxes, const Tensor& scores, const Tensor& categories, double threshold) {
  const Tensor order = argsort(scores, true, 0, true);
  const Tensor sorted = boxes.index_select(0, order).cpu(), kinds = categories.index_select(0, order).cpu();
  const int64_t* kind = kinds.data_ptr<int64_t>();
  std::vector<int64_t> kept;
  AT_DISPATCH_FLOATING_TYPES(boxes.scalar_type(), "nms", [&] {
    const scalar_t* corners = sorted.data_ptr<scalar_t>();
    const auto area = [](const scalar_t* p) { return (p[2] - p[0]) * (p[3] - p[1]); };
    const auto overlap = [](const scalar_t* p, const scalar_t* q) { return std::max<scalar_t>(std::min(p[2], q[2]) - std::max(p[0], q[0]), 0); };
    for (int64_t i = 0, count = order.numel(); i < count; ++i) {
      const auto suppresses = [&](int64_t j) {
        if (kind[j] != kind[i]) return false;
        const scalar_t *p = corners + 4 * j, *q = corners + 4 * i;
        const scalar_t shared = overlap(p, q) * overlap(p + 1, q + 1);
        return shared / (area(p) + area(q) - shared) > threshold;
      };
      if (std::none_of(kept.begin(), kept.end(), suppresses)) kept.push_back(i);
    }
  });
  return order.index_select(0, lib::tensor(kept).to(order.device()));
};
#endif
const Input box_corners = {{n, 2}, {0, is_small ? 2.0 : 50.0}, Role::constant};
const Input box_sides = {{n, 2}, {5, 15}, Role::constant};
OP("nms", EITHER(nms(cat({a, a + b}, 1), c, 0.5), plain_nms(cat({a, a + b}, 1), c, zeros_like(c, int64), 0.5)), box_corners, box_sides, constant(vector)).is(wide_dtypes);
OP("batched_nms", EITHER(batched_nms(cat({a, a + b}, 1), c, d, 0.5), plain_nms(cat({a, a + b}, 1), c, d, 0.5)), box_corners, box_sides, constant(vector), indices(vector, is_small ? 2 : 10)).is(wide_dtypes);
