#include <spool/autograd/grad_mode.h>
#include <spool/autograd/gradient_math.h>
#include <spool/autograd/streaming_backward.h>
#include <spool/distributed/buckets.h>
#include <spool/distributed/data_parallel.h>
#include <spool/distributed/fingerprint.h>
#include <spool/distributed/held_gradients.h>
#include <spool/distributed/shared_leaves.h>
#include <spool/distributed/weight_check.h>
#include <spool/nn/inventory.h>
#include <spool/ops/creation.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/tensor/fail.h>
#include <spool/tensor/layout.h>
#include <spool/tensor/tensor_impl.h>

#include <algorithm>
#include <cmath>
#include <utility>

namespace spool::distributed {
namespace {

using namespace detail;

/// The line for `member` in the handshake's signature.
std::string term_for(const Member& member) {
  return fmt::format("\"{}\" as {}{}", member.key, describe(member.tensor),
                     member.is_parameter && !member.tensor.requires_grad() ? ", frozen" : "");
}

/// Gives every rank the values of rank 0.
void broadcast_all(const std::vector<Tensor>& tensors, Transfers& transfers) {
  if (job().size == 1) return;
  const NoGrad no_grad;
  std::vector<Tensor> buffers;
  for (const Tensor& tensor : tensors) {
    buffers.push_back(host_buffer(tensor.shape(), tensor.dtype()));
    if (job().rank == 0) buffers.back().copy_(tensor);
    transfers.start_broadcast(buffers.back(), 0);
  }
  transfers.finish();
  for (size_t i = 0; i < tensors.size() && job().rank != 0; ++i) {
    // A constant may be an expanded view, or saved in a graph that is still to be run backward.
    const Tensor values = buffers[i].to(tensors[i].device());
    if (!equal(tensors[i], values)) tensors[i].copy_(values);
  }
}

void check_arguments(const char* op, const Tensor& loss, double samples,
                     const BackwardOptions& options) {
  if (!std::isfinite(samples) || samples < 0) {
    fail("{}: samples is {}; give the number of samples that this rank's loss is the mean of", op,
         samples);
  }
  if (samples > 0 && (!loss.defined() || loss.numel() != 1)) {
    fail("{}: the loss is {}; give one value, the mean over this rank's {} samples", op,
         loss.defined() ? describe(loss) : "undefined", samples);
  }
  if (options.create_graph) {
    fail(
        "{}: averaging has no derivative, so create_graph is refused; use grad() for gradients "
        "that are part of the loss",
        op);
  }
}

/// What each rank tells the others before a pass, in one exchange.
struct RankSummary {
  double samples;
  double total_loss;
  uint64_t has_graph;
  uint64_t outside_leaves;
  uint64_t weights;
  LoaderPosition batch;
};

/// The sums of the samples and of the losses.
std::pair<double, double> totals_of(const char* op, const std::vector<RankSummary>& summaries) {
  double samples = 0;
  double loss = 0;
  for (const RankSummary& summary : summaries) {
    samples += summary.samples;
    loss += summary.total_loss;
  }
  if (samples > 0 && std::ranges::none_of(summaries, &RankSummary::has_graph)) {
    fail(
        "{}: no rank's loss requires grad; compute it outside NoGrad, from parameters that are "
        "not frozen",
        op);
  }
  return {samples, loss};
}

void check_same_batch(const char* op, const std::vector<RankSummary>& summaries) {
  const LoaderPosition& first = summaries[0].batch;
  for (size_t rank = 1; rank < summaries.size(); ++rank) {
    const LoaderPosition& other = summaries[rank].batch;
    if (other.loader != first.loader || other.has_samples_of(first)) continue;
    fail(
        "{}: the DataLoader of rank 0 is at batch {} of epoch {} with seed {}, but that of rank {} "
        "at batch {} of epoch {} with seed {}; every rank must draw the same batches and load the "
        "same state",
        op, first.position, first.epoch, first.seed, rank, other.position, other.epoch, other.seed);
  }
}

}  // namespace

struct DataParallel::State {
  /// The module as it is now: parameters may be frozen or unfrozen, and buffers rebound, at any
  /// time.
  struct ModuleTensors {
    std::vector<Member> parameters;
    std::vector<Tensor> trained;
    /// What is broadcast.
    std::vector<Tensor> copied;
    std::vector<std::string> terms;
  };

  ModuleTensors collect_tensors(bool copies_parameters, bool copies_buffers) const {
    ModuleTensors tensors;
    tensors.terms = {fmt::format("bucket_cap_mb = {}", options.bucket_cap_mb),
                     fmt::format("broadcast_buffers = {}", options.broadcast_buffers)};
    for (Member& member : members_of(module)) {
      const bool is_copied = member.is_parameter ? copies_parameters : copies_buffers;
      if (member.is_repeat || !(member.is_parameter || is_copied)) continue;
      tensors.terms.push_back(term_for(member));
      if (is_copied) tensors.copied.push_back(member.tensor);
      if (!member.is_parameter) continue;
      if (member.tensor.requires_grad() && member.tensor.is_leaf()) {
        tensors.trained.push_back(member.tensor);
        grad_slot_of(member.tensor).accumulate_error = refusal;
      }
      tensors.parameters.push_back(std::move(member));
    }
    return tensors;
  }

  double run_pass(const char* op, const Tensor& loss, double samples,
                  const BackwardOptions& pass_options, bool sends);
  void send(std::vector<Tensor> leaves, const std::vector<Tensor>& copied,
            const auto& run_backward);

  nn::ModuleRef module;
  DataParallelOptions options;
  HeldGradients held = {};
  SharedLeaves shared = {};
  WeightCheck weights = {};
  std::shared_ptr<const std::string> refusal = std::make_shared<const std::string>(
      "backward: this pass reaches a parameter of a DataParallel, whose gradient would not be "
      "averaged; call that wrapper's backward(loss, samples), or freeze its module for this pass");
};

/// Sums over the ranks what `run_backward` gives for `leaves`, together with the unreduced
/// gradients.
void DataParallel::State::send(std::vector<Tensor> leaves, const std::vector<Tensor>& copied,
                               const auto& run_backward) {
  const size_t reached = leaves.size();
  held.append_missing(leaves);
  Transfers transfers;
  Buckets buckets(leaves, options.bucket_cap_mb * (1 << 20), transfers);
  const auto put = [&](size_t index, const Tensor& grad) {
    buckets.put(index, grad, held.find(leaves[index]));
  };
  for (size_t index = leaves.size(); index-- > reached;) put(index, {});
  run_backward(put);
  broadcast_all(copied, transfers);
  transfers.finish();
  for (size_t index = 0; index < leaves.size(); ++index) {
    Tensor sum = buckets.sum(index);
    if (!sum.defined()) continue;
    const Tensor own = held.find(leaves[index]);
    if (!own.defined()) {
      accumulate_grad(grad_slot_of(leaves[index]), std::move(sum));
    } else if (is_dense(impl_of(own))) {
      own.copy_(sum);
    } else {
      leaves[index].set_grad(sum.clone());
    }
  }
}

double DataParallel::State::run_pass(const char* op, const Tensor& loss, double samples,
                                     const BackwardOptions& pass_options, bool sends) {
  check_arguments(op, loss, samples, pass_options);
  const bool is_alone = job().size == 1;
  const bool has_graph = samples > 0 && loss.requires_grad();
  ModuleTensors tensors = collect_tensors(false, sends && options.broadcast_buffers);
  const RankSummary own{samples,
                        samples > 0 ? samples * loss.item<double>() : 0,
                        has_graph,
                        is_alone ? 0 : shared.find_outside(loss, samples),
                        is_alone || !sends ? 0 : weights.measure(tensors.parameters),
                        take_loader_position()};

  const NoGrad no_grad;
  const Collective collective(op, tensors.terms);
  const std::vector<RankSummary> summaries = collective.gather(std::vector{own});
  const auto [total_samples, total_loss] = totals_of(op, summaries);
  if (std::ranges::count(summaries, own.weights, &RankSummary::weights) != job().size) {
    for (const Tensor& drifted : weights.find_drift(op, collective)) {
      tensors.copied.push_back(drifted);
    }
  }
  check_same_batch(op, summaries);
  std::vector<Tensor> leaves = shared.match(
      op, collective, std::ranges::max(summaries, {}, &RankSummary::outside_leaves).outside_leaves);
  leaves.insert(leaves.end(), tensors.trained.begin(), tensors.trained.end());

  const double share = samples / total_samples;
  const auto run_backward = [&](const GradientReceiver& receive) {
    if (has_graph) {
      streaming_backward(loss, full_like(loss, share), pass_options.retain_graph.value_or(false),
                         leaves, receive);
    } else {
      for (size_t index = leaves.size(); index-- > 0;) receive(index, {});
    }
  };
  complete_or_stop(op, [&] {
    if (sends && !is_alone) return send(leaves, tensors.copied, run_backward);
    // Kept until the pass is over, so that an error in it leaves each grad() as it was.
    std::vector<Tensor> grads(leaves.size());
    run_backward([&](size_t index, Tensor grad) { grads[index] = std::move(grad); });
    for (size_t index = 0; index < leaves.size(); ++index) {
      if (!sends) {
        held.add(leaves[index], std::move(grads[index]));
      } else if (grads[index].defined()) {
        accumulate_grad(grad_slot_of(leaves[index]), std::move(grads[index]));
      }
    }
  });
  if (sends) {
    held.forget();
    shared.note_summed_gradients();
  }
  return total_loss / total_samples;
}

DataParallel::DataParallel(const DataParallelOptions& options, nn::ModuleRef module)
    : state_("DataParallel", std::unique_ptr<State>(new State{module, options})) {
  if (!(options.bucket_cap_mb >= 0)) {
    fail("DataParallel: bucket_cap_mb is {}; give 0 or more", options.bucket_cap_mb);
  }
  const State::ModuleTensors tensors = state_->collect_tensors(true, true);
  const Collective collective("DataParallel", tensors.terms);
  Transfers transfers;
  complete_or_stop("DataParallel", [&] { broadcast_all(tensors.copied, transfers); });
  state_->weights.start();
}

DataParallel::DataParallel(DataParallel&&) noexcept = default;
DataParallel& DataParallel::operator=(DataParallel&&) noexcept = default;
DataParallel::~DataParallel() = default;

double DataParallel::backward(const Tensor& loss, double samples, const BackwardOptions& options) {
  return state_->run_pass("DataParallel::backward", loss, samples, options, true);
}

double DataParallel::accumulate(const Tensor& loss, double samples,
                                const BackwardOptions& options) {
  return state_->run_pass("DataParallel::accumulate", loss, samples, options, false);
}

void DataParallel::zero_grad() { state_->held.drop(); }

}  // namespace spool::distributed
