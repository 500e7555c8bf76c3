// Convolution as the product of the matrix of windows with the packed weight, a block of pixels at
// a time. Only the weight's gradient copies the windows; the other passes read them where they are.

#include <spool/backends/cpu/convolution/implicit_gemm.h>
#include <spool/backends/cpu/threads/parallel.h>

namespace spool::detail::cpu {
namespace {

/// A multiple of the height of every tile of sums.
constexpr int64_t block_pixels = 96;

/// Some columns of the matrix of windows: whole runs, or a part of one.
struct Piece {
  Interval runs;
  Interval within_run;
  /// Its first row in the packed weight, counted from the phase's.
  int64_t row;

  int64_t size() const { return runs.size() * within_run.size(); }
};

/// Windows with no taps have one empty piece.
template <class Body>
void for_each_piece(const Windows& windows, int64_t longest, const Body& body) {
  const int64_t length = windows.run_length();
  if (windows.runs() * length <= longest) return body(Piece{{0, windows.runs()}, {0, length}, 0});
  const int64_t groups = ceil_div(windows.runs(), std::max<int64_t>(longest / length, 1));
  const int64_t cuts = ceil_div(length, longest);
  for (int64_t group = 0; group < groups; ++group) {
    for (int64_t cut = 0; cut < cuts; ++cut) {
      const Interval runs = Interval{0, windows.runs()}.part(group, groups);
      const Interval within = Interval{0, length}.part(cut, cuts);
      body(Piece{runs, within, runs.begin * length + within.begin});
    }
  }
}

/// Queues the targets of these pixels, and the rows of the source that no earlier window reads.
void queue_pixels(PrefetchQueue& queue, const Correlation& correlation, const Phase& phase,
                  Interval pixels) {
  const AxisPhase& down = phase.down;
  const AxisPhase& across = phase.across;
  queue.clear();
  for_each_run(down.count, across.count, pixels, [&](const PixelRun& run) {
    const int64_t end = down.source(run.row, down.taps - 1) + 1;
    queue.add(correlation.source, run.image, {end - std::min(down.source_step, down.taps), end},
              {across.source(run.columns.begin, 0),
               across.source(run.columns.end - 1, across.taps - 1) + 1});
  });
  // The phases of one row share its cache lines or its pages, so the first takes them all.
  if (across.first_target != 0) return;
  for_each_run(down.count, across.count, pixels, [&](const PixelRun& run) {
    queue.add(correlation.target, run.image, {down.target(run.row), down.target(run.row) + 1},
              {across.target(run.columns.begin), across.target(run.columns.end)});
  });
}

void multiply_block(const ConvolutionCall& call, const Panels& panels, Interval slice,
                    const Phase& phase, const Windows& windows, PrefetchQueue& queue) {
  const int64_t depth = windows.runs() * windows.run_length();
  queue.pace(windows.size(), slice.size() * depth);
  // So many rows of a panel stay in the L2 cache beside the next ones.
  constexpr int64_t longest_piece = 512;
  for (int64_t panel = slice.begin; panel < slice.end; ++panel) {
    const int64_t column = panels.first_column(panel);
    const float* weights =
        call.packed + panel * panels.stride() + phase.first_tap * panels.channels * panels.width;
    for_each_piece(windows, longest_piece, [&](const Piece& piece) {
      PanelProduct{.rows = windows.size(),
                   .columns = panels.columns_of(panel),
                   .depth = piece.within_run.size(),
                   .runs = piece.runs.size(),
                   .a = windows.run(piece.runs.begin),
                   .a_stride = windows.capacity(),
                   .a_offset = panels.first_channel(panel) + piece.within_run.begin,
                   .b = weights + piece.row * panels.width,
                   .b_stride = panels.width,
                   .b_ahead = piece.size() * panels.width,
                   .out = windows.targets(),
                   .out_offset = column,
                   .bias = call.bias != nullptr ? call.bias->as<float>() + column : nullptr,
                   .accumulates = piece.row > 0,
                   .rectifies = call.rectifies && piece.row + piece.size() == depth,
                   .prefetches = &queue}
          .run();
    });
  }
}

/// What the products of so many pixels cost, as `grain_for` counts.
int64_t cost_of(int64_t pixels, const Panels& panels) { return pixels * panels.size() / 16; }

void correlate(const ConvolutionCall& call, const Correlation& correlation, const Panels& panels) {
  // Where the weight is the larger operand, each thread reads only its own panels.
  const int64_t source_size = std::max(call.x->numel, call.y->numel);
  const int64_t slices = panels.size() > source_size ? panels.count() : 1;
  const int64_t phases = std::ssize(correlation.phases);
  const int64_t pixels = correlation.pixels_of(correlation.phases[0]);
  const int64_t sharing = ceil_div(available_threads(), slices);
  const int64_t block =
      round_up(ceil_div(pixels, round_up(ceil_div(pixels, block_pixels), sharing)), 6);
  const int64_t blocks = ceil_div(pixels, block);
  const int64_t grain = grain_for(cost_of(block, panels) / slices / phases);
  const auto phase_of = [&](int64_t item) -> const Phase& {
    return correlation.phases[item % phases];
  };
  const auto pixels_of = [&](int64_t item) -> Interval {
    const int64_t first = item / phases % blocks * block;
    return {first, std::min(first + block, correlation.pixels_of(phase_of(item)))};
  };
  parallel_for(slices * blocks * phases, grain, [&](int64_t begin, int64_t end) {
    Windows windows(correlation, block);
    PrefetchQueue queue;
    for (int64_t item = begin; item < end; ++item) {
      const Phase& phase = phase_of(item);
      windows.start(phase);
      windows.add(pixels_of(item));
      if (slices == 1) queue_pixels(queue, correlation, phase_of(item + 1), pixels_of(item + 1));
      const Interval slice = Interval{0, panels.count()}.part(item / phases / blocks, slices);
      multiply_block(call, panels, slice, phase, windows, queue);
    }
  });
}

void weight_gradient_terms(const ConvolutionCall& call, const Correlation& correlation,
                           const Panels& panels, Interval pixels, Interval slice, float* sums) {
  // An odd number of cache lines between rows spreads a column over the cache's sets.
  const int64_t longest = std::min<int64_t>(panels.depth(), 256);
  const int64_t row_stride = round_up(longest, 32) + 16;
  const int64_t grads_size = block_pixels * panels.width;
  const Scratch<float> rows(block_pixels * row_stride);
  const Scratch<float> grads(slice.size() * grads_size);
  const Scratch<float*> columns = row_pointers(rows.data(), 1, longest);
  const Scratch<float*> sum_rows = row_pointers(sums, panels.width, longest);
  Windows windows(correlation, block_pixels);
  PrefetchQueue queue;

  const int64_t blocks = ceil_div(pixels.size(), block_pixels);
  for (int64_t block = 0; block < blocks; ++block) {
    windows.start(correlation.phases[0]);
    windows.add(pixels.part(block, blocks));
    const Interval next = block + 1 < blocks ? pixels.part(block + 1, blocks) : Interval{};
    queue_pixels(queue, correlation, correlation.phases[0], next);
    queue.pace(slice.size() * panels.depth(), windows.size());
    const auto grads_of = [&](int64_t panel) { return &grads[(panel - slice.begin) * grads_size]; };
    const auto add_rows = [&](int64_t panel, int64_t first, int64_t count, const float* const* a,
                              int64_t step) {
      PanelProduct{.rows = count,
                   .columns = round_up(panels.columns_of(panel), float_lanes()),
                   .depth = windows.size(),
                   .a = a,
                   .a_step = step,
                   .b = grads_of(panel),
                   .b_stride = panels.width,
                   .b_ahead = grads_size,
                   .out = sum_rows.data(),
                   .out_offset = panel * panels.stride() + first * panels.width,
                   .accumulates = block > 0,
                   .prefetches = &queue}
          .run();
    };
    for (int64_t panel = slice.begin; panel < slice.end; ++panel) {
      gather_rows(windows.targets(), panels.first_column(panel), windows.size(),
                  panels.columns_of(panel), grads_of(panel), panels.width);
      // A bias is the weight of an input that is always 1.
      const float one = 1;
      const float* const ones = &one;
      if (call.bias != nullptr) add_rows(panel, panels.depth(), 1, &ones, 0);
    }
    for_each_piece(windows, longest, [&](const Piece& piece) {
      const int64_t length = piece.within_run.size();
      for (int64_t panel = slice.begin; panel < slice.end; ++panel) {
        const bool is_new_group = panel == slice.begin || panel % panels.per_group == 0;
        for (int64_t i = 0; is_new_group && i < piece.runs.size(); ++i) {
          gather_rows(windows.run(piece.runs.begin + i),
                      panels.first_channel(panel) + piece.within_run.begin, windows.size(), length,
                      &rows[i * length], row_stride);
        }
        add_rows(panel, piece.row, piece.size(), columns.data(), row_stride);
      }
    });
  }
}

}  // namespace

void convolve_by_implicit_gemm(const ConvolutionCall& call) {
  const Correlation correlation(call);
  const Panels panels(call.kernel, call.weight->shape);
  if (call.kernel.pass != kernel::Convolution::Pass::backward_weight) {
    return correlate(call, correlation, panels);
  }
  sum_weight_gradient(call, panels, correlation.pixels_of(correlation.phases[0]), block_pixels,
                      [&](Interval pixels, Interval slice, float* sums) {
                        weight_gradient_terms(call, correlation, panels, pixels, slice, sums);
                      });
}

void convolve_pixels(const ConvolutionCall& call, const std::vector<PixelRun>& runs,
                     int64_t longest) {
  const Correlation correlation(call);
  const Phase& phase = correlation.phases[0];
  const Panels panels(call.kernel, call.weight->shape);
  const int64_t each = ceil_div(block_pixels, longest);
  const int64_t count = std::ssize(runs);
  parallel_for(ceil_div(count, each), 1, [&](int64_t begin, int64_t end) {
    Windows windows(correlation, each * longest);
    PrefetchQueue queue;
    for (int64_t block = begin; block < end; ++block) {
      windows.start(phase);
      for (int64_t i = block * each; i < std::min((block + 1) * each, count); ++i) {
        windows.add(runs[i]);
      }
      multiply_block(call, panels, {0, panels.count()}, phase, windows, queue);
    }
  });
}

}  // namespace spool::detail::cpu
