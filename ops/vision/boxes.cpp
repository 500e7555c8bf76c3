// Ops on boxes. Those that branch on the coordinates read them on the host.

#include <spool/ops/creation.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/half_precision.h>
#include <spool/ops/nn/sliding.h>
#include <spool/ops/reduce/sorting.h>
#include <spool/ops/shape/shaping.h>
#include <spool/ops/support.h>
#include <spool/ops/vision/resample.h>
#include <spool/ops/vision/vision.h>
#include <spool/tensor/errors/called_op.h>
#include <spool/tensor/real_view.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <unordered_map>

namespace spool {
namespace {

using namespace detail;

void check_boxes(const char* op, const Tensor& boxes, int64_t columns) {
  check_not_complex(op, boxes.dtype());
  if (boxes.ndim() != 2 || boxes.size(1) != columns) {
    fail("{}: the boxes must be [K, {}], rows of ({}x1, y1, x2, y2), but they are {}", op, columns,
         columns == 5 ? "image, " : "", boxes.shape());
  }
}

/// The boxes that nms has kept, in blocks that the compiler vectorises.
template <class T>
class KeptBoxes {
 public:
  /// Keeps `box` unless it overlaps one of the others by more than `threshold`.
  bool offer(const T* box, double threshold) {
    const T area = (box[2] - box[0]) * (box[3] - box[1]);
    // The greatest T that does not exceed the threshold.
    T limit = static_cast<T>(threshold);
    if (limit > threshold) limit = std::nextafter(limit, T{-1});
    for (const Block& block : blocks_) {
      int overlaps = 0;
      for (int i = 0; i < block_size; ++i) {
        const T width = lesser(block.x2[i], box[2]) - greater(block.x1[i], box[0]);
        const T height = lesser(block.y2[i], box[3]) - greater(block.y1[i], box[1]);
        const T shared = (width + std::abs(width)) * (height + std::abs(height)) / 4;
        overlaps += shared / (block.area[i] + area - shared) > limit ? 1 : 0;
      }
      if (overlaps > 0) return false;
    }
    const int64_t i = count_++ % block_size;
    Block& last = i == 0 ? blocks_.emplace_back() : blocks_.back();
    last.x1[i] = box[0];
    last.y1[i] = box[1];
    last.x2[i] = box[2];
    last.y2[i] = box[3];
    last.area[i] = area;
    return true;
  }

 private:
  static constexpr int block_size = 16;
  /// An unused place holds an empty box, which overlaps nothing.
  struct Block {
    T x1[block_size], y1[block_size], x2[block_size], y2[block_size], area[block_size];
  };

  static T lesser(T a, T b) { return a < b ? a : b; }
  static T greater(T a, T b) { return a > b ? a : b; }

  std::vector<Block> blocks_;
  int64_t count_ = 0;
};

/// `categories` may be undefined.
Tensor suppress(const char* op, const Tensor& boxes, const Tensor& scores, const Tensor& categories,
                double threshold) {
  check_boxes(op, boxes, 4);
  check_floating(op, boxes);
  check_floating(op, scores);
  if (scores.shape() != Shape(boxes.size(0))) {
    fail("{}: the scores are {}; give one for each of {} boxes", op, scores.shape(), boxes.size(0));
  }
  if (!(threshold >= 0)) fail("{}: iou_threshold is {}, but it must be 0 or more", op, threshold);
  const auto order = argsort(scores.detach(), 0, true).to_vector<int64_t>();
  const auto category =
      categories.defined() ? categories.to_vector<int64_t>() : std::vector<int64_t>(order.size());
  std::vector<int64_t> chosen;
  dispatch_widened(op, boxes.dtype(), [&]<class T>() {
    const std::vector<T> corners = in_float32(boxes.detach()).to_vector<T>();
    std::unordered_map<int64_t, KeptBoxes<T>> kept;
    for (const int64_t i : order) {
      if (kept[category[i]].offer(&corners[4 * i], threshold)) chosen.push_back(i);
    }
  });
  return tensor(chosen, {.device = boxes.device()});
}

/// The taps that average bilinear samples over each of `cells` equal parts of a box's side.
Taps cell_taps(double low, double high, int64_t cells, int64_t size,
               const RoiAlignOptions& options) {
  const double start = low * options.spatial_scale - (options.aligned ? 0.5 : 0);
  double length = (high - low) * options.spatial_scale;
  if (!options.aligned) length = std::max(length, 1.0);
  const double cell = length / static_cast<double>(cells);
  const double samples =
      options.sampling_ratio > 0 ? static_cast<double>(options.sampling_ratio) : std::ceil(cell);
  const double step = cell / samples;
  const auto limit = static_cast<double>(size);

  Taps taps(size);
  for (int64_t i = 0; i < cells; ++i) {
    const double first = start + static_cast<double>(i) * cell + step / 2;
    // Samples outside the image count as 0, so a box that is far larger costs no more.
    const double skipped = step > 0 ? std::max(std::floor((-1 - first) / step), 0.0) : 0;
    const double count = std::min(samples - skipped, step > 0 ? (limit + 1) / step + 3 : samples);
    for (int64_t k = 0; static_cast<double>(k) < count; ++k) {
      const double at = first + (skipped + static_cast<double>(k)) * step;
      if (at < -1 || at > limit) continue;
      const double inside = std::clamp(at, 0.0, limit - 1);
      const double fraction = inside - std::floor(inside);
      taps.add(static_cast<int64_t>(inside), (1 - fraction) / samples);
      taps.add(static_cast<int64_t>(inside) + 1, fraction / samples);
    }
    taps.finish_output();
  }
  return taps;
}

/// A box's taps along each side, and the first pixel of its image among those of all images.
struct Region {
  /// Adds an output for each cell.
  void add_cells(Taps& pixels) const {
    for (int64_t h = 0; h < rows.to(); ++h) {
      for (int64_t w = 0; w < columns.to(); ++w) {
        for (int64_t i = rows.starts[h]; i < rows.starts[h + 1]; ++i) {
          for (int64_t j = columns.starts[w]; j < columns.starts[w + 1]; ++j) {
            pixels.add(first + rows.positions[i] * columns.from + columns.positions[j],
                       rows.weights[i] * columns.weights[j]);
          }
        }
        pixels.finish_output();
      }
    }
  }

  int64_t first;
  Taps rows, columns;
};

/// From [pixels, C] to [cells of all regions, C], or the transpose of that map. A region has a tap
/// for each pixel that it covers, so they are listed for a few regions at a time, and never kept.
Tensor pool_regions(const std::shared_ptr<const std::vector<Region>>& regions, int64_t pixels,
                    const Tensor& x, bool is_transposed) {
  constexpr const char* op = "roi_align";
  // Each part of the transpose writes every pixel, which must not outweigh its taps.
  const int64_t enough_taps = std::max<int64_t>(pixels, 1 << 18);
  std::vector<Tensor> parts;
  Taps taps(pixels);
  auto next = regions->begin();
  for (int64_t done = 0; parts.empty() || next != regions->end();) {
    taps.clear();
    for (; next != regions->end() && std::ssize(taps.positions) < enough_taps; ++next) {
      next->add_cells(taps);
    }
    if (is_transposed) {
      const Tensor part = resample(op, x.detach().narrow(0, done, taps.to()), 0, taps.transposed());
      parts = {parts.empty() ? part : parts[0].add_(part)};
    } else {
      parts.push_back(resample(op, x.detach(), 0, taps));
    }
    done += taps.to();
  }
  return record(op, parts.size() == 1 ? parts[0] : cat(parts), {x}, saved(),
                [regions, pixels, is_transposed](const Tensor& grad) {
                  return pool_regions(regions, pixels, grad.contiguous(), !is_transposed);
                });
}

}  // namespace

Tensor box_iou(const Tensor& a, const Tensor& b) {
  const CalledOp called("box_iou");
  check_boxes("box_iou", a, 4);
  check_boxes("box_iou", b, 4);
  const DType dtype = promote_types(promote_types(a.dtype(), b.dtype()), float32);
  const Tensor p = a.to(dtype).mT().contiguous().unsqueeze(2);
  const Tensor q = b.to(dtype).mT().contiguous().unsqueeze(1);
  const auto area = [](const Tensor& box) { return (box[2] - box[0]) * (box[3] - box[1]); };
  const auto overlap = [&](int64_t i) {
    return (minimum(p[i + 2], q[i + 2]) - maximum(p[i], q[i])).clamp_min(0);
  };
  const Tensor shared = overlap(0) * overlap(1);
  return shared / (area(p) + area(q) - shared);
}

Tensor nms(const Tensor& boxes, const Tensor& scores, double iou_threshold) {
  const CalledOp called("nms");
  return suppress("nms", boxes, scores, {}, iou_threshold);
}

Tensor batched_nms(const Tensor& boxes, const Tensor& scores, const Tensor& categories,
                   double iou_threshold) {
  const CalledOp called("batched_nms");
  check_not_complex("batched_nms", categories.dtype());
  if (categories.shape() != scores.shape()) {
    fail("batched_nms: the categories are {} and the scores {}; give one of each for each box",
         categories.shape(), scores.shape());
  }
  return suppress("batched_nms", boxes, scores, categories.detach().to(int64), iou_threshold);
}

Tensor roi_align(const Tensor& x, const Tensor& boxes, const Shape& output_size,
                 const RoiAlignOptions& options) {
  constexpr const char* op = "roi_align";
  const CalledOp called(op);
  check_floating(op, x);
  check_boxes(op, boxes, 5);
  if (x.ndim() != 4 || x.size(2) == 0 || x.size(3) == 0) {
    fail("{}: the input must be [N, C, H, W] with some pixels, but it is {}", op, x.shape());
  }
  constexpr int64_t most_samples = 1024;
  if (options.sampling_ratio > most_samples) {
    fail("{}: sampling_ratio is {}, and the limit is {}", op, options.sampling_ratio, most_samples);
  }
  const Pair cells = Sliding(op, 2, x).option("output_size", output_size, 1);
  // First, so that a result that cannot fit in memory is refused before any taps are listed.
  const Tensor result = empty({boxes.size(0), x.size(1), cells[0], cells[1]}, x.options());

  const std::vector<double> numbers = boxes.detach().to(float64).to_vector<double>();
  const int64_t area = x.size(2) * x.size(3);
  const auto regions = std::make_shared<std::vector<Region>>();
  for (int64_t i = 0; i < boxes.size(0); ++i) {
    const double* box = &numbers[5 * i];
    if (!(box[0] >= 0 && box[0] < static_cast<double>(x.size(0)))) {
      fail("{}: box {} is of image {}, but the input has {} images", op, i, box[0], x.size(0));
    }
    const double sides = std::abs(box[3] - box[1]) + std::abs(box[4] - box[2]);
    if (!std::isfinite(sides * options.spatial_scale)) {
      fail("{}: box {} is ({}, {}, {}, {}) at a scale of {}, but these must be finite", op, i,
           box[1], box[2], box[3], box[4], options.spatial_scale);
    }
    regions->push_back({static_cast<int64_t>(box[0]) * area,
                        cell_taps(box[2], box[4], cells[0], x.size(2), options),
                        cell_taps(box[1], box[3], cells[1], x.size(3), options)});
  }
  const Tensor pixels = in_float32(x).movedim(1, -1).flatten(0, 2).contiguous();
  const Tensor y = pool_regions(regions, pixels.size(0), pixels, false);
  return result.copy_(y.unflatten(0, {boxes.size(0), cells[0], cells[1]}).movedim(-1, 1));
}

}  // namespace spool
