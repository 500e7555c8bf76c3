#include <spool/backends/kernels/ctc.h>
#include <spool/ops/autocast_hook.h>
#include <spool/ops/creation.h>
#include <spool/ops/derivatives/derivatives.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/half_precision.h>
#include <spool/ops/nn/losses.h>
#include <spool/ops/shape/shaping.h>
#include <spool/ops/support.h>
#include <spool/tensor/errors/called_op.h>

#include <algorithm>
#include <numeric>

namespace spool {
namespace {

using namespace detail;
using Integers = std::vector<int64_t>;

constexpr const char* ctc_op = "ctc_loss";

Integers integers_in(const char* name, const Tensor& x) {
  if (is_differentiable(x.dtype()) || x.dtype() == bool_) {
    fail("{}: {} must be integers, not {}; convert them with to(int64)", ctc_op, name, x.dtype());
  }
  return x.to_vector<int64_t>();
}

void check_lengths(const char* name, const Integers& lengths, int64_t samples, int64_t most) {
  if (std::ssize(lengths) != samples) {
    fail("{}: there are {} {} for {} sample(s); give one for each", ctc_op, lengths.size(), name,
         samples);
  }
  for (const int64_t length : lengths) {
    if (length >= 0 && length <= most) continue;
    fail("{}: {} holds {}, but each must be from 0 to {}", ctc_op, name, length, most);
  }
}

/// The label of each state of each sample, as kernel::Ctc takes them.
Tensor labels_of_states(const Tensor& targets, const Integers& lengths, int64_t classes,
                        int64_t blank, Device device) {
  const bool is_padded = targets.ndim() == 2;
  const Integers values = integers_in("the targets", targets);
  const int64_t longest = lengths.empty() ? 0 : std::ranges::max(lengths);
  const int64_t states = 2 * longest + 1;
  Integers labels(lengths.size() * states, blank);
  int64_t start = 0;
  for (size_t n = 0; n < lengths.size(); ++n) {
    for (int64_t i = 0; i < lengths[n]; ++i) {
      const int64_t label = values[start + i];
      if (label < 0 || label >= classes || label == blank) {
        fail("{}: a target holds {}, but labels must be from 0 to {} and not the blank, {}", ctc_op,
             label, classes - 1, blank);
      }
      labels[n * states + 2 * i + 1] = label;
    }
    start += is_padded ? targets.size(1) : lengths[n];
  }
  return tensor(labels, {.device = device}).view({lengths.size(), states});
}

/// The kernel's losses by ops, which can be differentiated again.
Tensor losses_by_ops(const Tensor& scores, const Tensor& labels, const Tensor& lengths) {
  // Finite, since the derivative of a sum of impossible terms would be NaN.
  constexpr double impossible = -1e9;
  const Tensor states = arange(labels.size(1), labels.options());
  const auto shifted = [&](const Tensor& x, int64_t by) {
    return pad(x, {by, 0}, PadMode::constant, impossible).narrow(1, 0, x.size(1));
  };
  const Tensor may_skip = labels != shifted(labels, 2);
  Tensor alphas =
      where(states == 0, zeros(shape_of(labels), {float64, scores.device()}), impossible);
  for (int64_t t = 0; t < scores.size(0); ++t) {
    const Tensor goes_on = lengths.narrow(1, 0, 1) > t;
    const Tensor incoming =
        stack({alphas, shifted(alphas, 1), where(may_skip, shifted(alphas, 2), impossible)});
    const Tensor own = where(goes_on, scores.select(0, t), 0).clamp_min(impossible);
    alphas = where(goes_on, incoming.logsumexp(0) + own, alphas);
  }
  const Tensor to_end = lengths.narrow(1, 1, 1) - states;
  return -where((to_end == 1) | (to_end == 2), alphas, impossible).logsumexp(1).to(scores.dtype());
}

Tensor losses_of(const Tensor& scores, const Tensor& labels, const Tensor& lengths) {
  const Tensor losses = allocate(ctc_op, scores.size(1), scores.dtype(), scores.device());
  const Tensor alphas = allocate(ctc_op, shape_of(scores), float64, scores.device());
  launch(ctc_op, kernel::Ctc{}, {losses, alphas}, {scores, labels, lengths});
  const auto rule = [](const Tensor& grad, const Tensor& scores, const Tensor& labels,
                       const Tensor& lengths, const Tensor& alphas, const Tensor& is_infinite) {
    if (is_grad_enabled()) {
      const FunctionOfOne by_ops = [&](const Tensor& x) {
        return losses_by_ops(x, labels, lengths);
      };
      return vjp(by_ops, scores, where(is_infinite, 0, grad), {.create_graph = true}).product;
    }
    Tensor occupancies = allocate_like(scores, scores.dtype());
    launch(ctc_op, kernel::Ctc{kernel::Pass::backward}, {occupancies},
           {scores, labels, lengths, alphas});
    return std::move(occupancies) * where(is_infinite, 0, -grad).unsqueeze(1);
  };
  return record(ctc_op, losses, {scores}, saved(scores, labels, lengths, alphas, isinf(losses)),
                rule);
}

}  // namespace

Tensor ctc_loss(const Tensor& log_probs, const Tensor& targets, const Integers& input_lengths,
                const Integers& target_lengths, const CtcLossOptions& options) {
  const CalledOp called("ctc_loss");
  check_floating(ctc_op, log_probs);
  const Tensor batch = log_probs.ndim() == 2 ? log_probs.unsqueeze(1) : log_probs;
  if (batch.ndim() != 3 ||
      (targets.ndim() != 1 && (targets.ndim() != 2 || targets.size(0) != batch.size(1)))) {
    fail(
        "{}: log_probs must be [T, N, C] or [T, C], and the targets [N, L] or one vector, but they "
        "are {} and {}",
        ctc_op, log_probs.shape(), targets.shape());
  }
  const int64_t samples = batch.size(1);
  const int64_t classes = batch.size(2);
  if (options.blank < 0 || options.blank >= classes) {
    fail("{}: blank is {}, but there are {} classes", ctc_op, options.blank, classes);
  }
  if (options.reduction == Reduction::batchmean)
    fail("{}: only kl_div has batchmean; use mean", ctc_op);
  check_lengths("input_lengths", input_lengths, samples, batch.size(0));
  check_lengths("target_lengths", target_lengths, samples, targets.size(-1));
  const int64_t total = std::reduce(target_lengths.begin(), target_lengths.end());
  if (targets.ndim() == 1 && log_probs.ndim() == 3 && total != targets.numel()) {
    fail("{}: target_lengths add up to {}, but the targets hold {} labels", ctc_op, total,
         targets.numel());
  }

  const Device device = batch.device();
  const Tensor labels = labels_of_states(targets, target_lengths, classes, options.blank, device);
  Integers pairs;
  for (int64_t n = 0; n < samples; ++n) {
    pairs.insert(pairs.end(), {input_lengths[n], 2 * target_lengths[n] + 1});
  }
  const Tensor scores = in_float32(batch).gather(2, labels.expand({batch.size(0), -1, -1}));
  Tensor losses =
      losses_of(scores.contiguous(), labels, tensor(pairs, {.device = device}).view({samples, 2}));
  if (options.zero_infinity) losses = where(isinf(losses), 0, losses);
  if (options.reduction == Reduction::mean) {
    losses = (losses / tensor(target_lengths, {.device = device}).clamp_min(1)).mean();
  } else if (options.reduction == Reduction::sum || log_probs.ndim() == 2) {
    losses = losses.sum();
  }
  return losses.to(
      promote_types(batch.dtype(), autocast_target(ctc_op, {batch}).value_or(batch.dtype())));
}

Tensor ctc_loss(const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths,
                const Tensor& target_lengths, const CtcLossOptions& options) {
  const CalledOp called("ctc_loss");
  return ctc_loss(log_probs, targets, integers_in("input_lengths", input_lengths),
                  integers_in("target_lengths", target_lengths), options);
}

}  // namespace spool
