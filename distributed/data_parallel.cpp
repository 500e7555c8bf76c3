#include <spool/autograd/grad_mode.h>
#include <spool/autograd/gradient_math.h>
#include <spool/autograd/hand_over.h>
#include <spool/distributed/data_parallel.h>
#include <spool/distributed/transfers.h>
#include <spool/nn/inventory.h>
#include <spool/ops/creation.h>
#include <spool/ops/elementwise.h>
#include <spool/tensor/fail.h>

#include <cmath>
#include <map>
#include <utility>

namespace spool::distributed {
namespace {

using namespace detail;

/// What `member` is, for the ranks to agree on.
std::string term_for(const Member& member) {
  return fmt::format("\"{}\" as {}{}", member.key, describe(member.tensor),
                     member.is_parameter && !member.tensor.requires_grad() ? ", frozen" : "");
}

/// Runs the part of a collective for which the other ranks wait: see Note [No hangs].
template <class Work>
void complete_or_stop(const char* op, const Work& work) {
  try {
    work();
  } catch (const std::exception& error) {
    if (job().size == 1) throw;
    stop_job(fmt::format("{} cannot be completed: {}", op, error.what()));
  } catch (...) {
    if (job().size == 1) throw;
    stop_job(fmt::format("{} cannot be completed: something threw", op));
  }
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

GradSlot& slot_of(const Tensor& parameter) { return *impl_of(parameter).entry->outputs()[0].slot; }

/// Sums each parameter's gradient over the ranks. The last parameters fill the first bucket, since
/// backward usually reaches them first.
class Buckets {
 public:
  Buckets(const std::vector<Tensor>& parameters, double cap_bytes, Transfers& transfers)
      : parameters_(parameters), places_(parameters.size()), transfers_(transfers) {
    for (size_t index = parameters.size(); index-- > 0;) {
      const DType dtype = reduction_dtype(parameters[index].dtype());
      if (buckets_.empty() || buckets_.back().dtype != dtype ||
          static_cast<double>(buckets_.back().size * element_size(dtype)) >= cap_bytes) {
        buckets_.push_back({dtype});
      }
      Bucket& bucket = buckets_.back();
      places_[index] = {buckets_.size() - 1, bucket.size};
      bucket.size += parameters[index].numel() + 1;
      ++bucket.missing;
    }
  }

  /// Takes this rank's gradient, which may be undefined, and sends what can now be sent.
  void put(size_t index, const Tensor& grad) {
    Bucket& bucket = buckets_[places_[index].bucket];
    if (!bucket.buffer.defined()) bucket.buffer = host_buffer({bucket.size}, bucket.dtype);
    if (grad.defined()) {
      values(index).copy_(grad);
    } else {
      values(index).zero_();
    }
    givers(index).fill_(grad.defined() ? 1 : 0);
    --bucket.missing;
    // A full bucket waits for those before it, since ranks may fill them in different orders.
    const size_t sent_before = sent_;
    for (; sent_ < buckets_.size() && buckets_[sent_].missing == 0; ++sent_) {
      transfers_.start_all_reduce(buckets_[sent_].buffer, ReduceOp::sum);
    }
    if (sent_ > sent_before && sent_ < buckets_.size()) transfers_.continue_in_background();
  }

  /// Once the transfers are finished, the sum. It is undefined if no rank had a gradient.
  Tensor sum(size_t index) const {
    if (givers(index).item<double>() == 0) return {};
    return values(index).to(parameters_[index].device(), parameters_[index].dtype());
  }

 private:
  struct Bucket {
    DType dtype;
    int64_t size = 0;
    int64_t missing = 0;
    Tensor buffer = {};
  };
  struct Place {
    size_t bucket;
    int64_t offset;
  };

  Tensor values(size_t index) const {
    const Tensor& parameter = parameters_[index];
    const Place& place = places_[index];
    return buckets_[place.bucket]
        .buffer.narrow(0, place.offset, parameter.numel())
        .view(parameter.shape());
  }
  /// The element after the values counts the ranks that had a gradient.
  Tensor givers(size_t index) const {
    const Place& place = places_[index];
    return buckets_[place.bucket].buffer.select(0, place.offset + parameters_[index].numel());
  }

  const std::vector<Tensor>& parameters_;
  std::vector<Place> places_;
  std::vector<Bucket> buckets_;
  size_t sent_ = 0;
  Transfers& transfers_;
};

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

/// This rank's part in the mean loss of the whole batch.
struct Share {
  double mean_loss = 0;
  /// The derivative of the mean by this rank's loss. Undefined if there is no pass to run here.
  Tensor seed = {};
};

Share find_share(const char* op, const Collective& collective, const Tensor& loss, double samples) {
  const bool has_tape = samples > 0 && loss.requires_grad();
  const std::vector<double> all = collective.gather(
      {samples, samples > 0 ? samples * loss.item<double>() : 0, has_tape ? 1.0 : 0.0});
  double total_samples = 0;
  double total_loss = 0;
  double tapes = 0;
  for (size_t i = 0; i < all.size(); i += 3) {
    total_samples += all[i];
    total_loss += all[i + 1];
    tapes += all[i + 2];
  }
  if (total_samples > 0 && tapes == 0) {
    fail(
        "{}: no rank's loss requires grad; compute it outside NoGrad, from parameters that are "
        "not frozen",
        op);
  }
  return {total_loss / total_samples,
          has_tape ? full_like(loss, samples / total_samples) : Tensor()};
}

}  // namespace

struct DataParallel::State {
  /// The module as it is now: parameters may be frozen or thawed, and buffers rebound, at any time.
  struct Inventory {
    std::vector<Tensor> trained;
    std::vector<std::string> trained_keys;
    /// What is broadcast.
    std::vector<Tensor> copied;
    std::vector<std::string> terms;
  };

  Inventory take_inventory(bool copies_parameters, bool copies_buffers) const {
    Inventory inventory{{},
                        {},
                        {},
                        {fmt::format("bucket_cap_mb = {}", options.bucket_cap_mb),
                         fmt::format("broadcast_buffers = {}", options.broadcast_buffers)}};
    for (const Member& member : members_of(module)) {
      const bool is_copied = member.is_parameter ? copies_parameters : copies_buffers;
      if (member.is_repeat || !(member.is_parameter || is_copied)) continue;
      inventory.terms.push_back(term_for(member));
      if (is_copied) inventory.copied.push_back(member.tensor);
      if (member.is_parameter && member.tensor.requires_grad() && member.tensor.is_leaf()) {
        inventory.trained.push_back(member.tensor);
        inventory.trained_keys.push_back(member.key);
        slot_of(member.tensor).refusal = refusal;
      }
    }
    return inventory;
  }

  double run_pass(const char* op, const Tensor& loss, double samples,
                  const BackwardOptions& pass_options, bool sends);

  nn::ModuleRef module;
  DataParallelOptions options;
  /// By key, this rank's part of the gradients that `accumulate` held back.
  std::map<std::string, Tensor> held = {};
  std::shared_ptr<const std::string> refusal = std::make_shared<const std::string>(
      "backward: this pass reaches a parameter of a DataParallel, whose gradient would not be "
      "averaged; call that wrapper's backward(loss, samples), or freeze its module for this pass");
};

double DataParallel::State::run_pass(const char* op, const Tensor& loss, double samples,
                                     const BackwardOptions& pass_options, bool sends) {
  check_arguments(op, loss, samples, pass_options);
  if (samples > 0) loss.wait_to_read();
  const Inventory inventory = take_inventory(false, sends && options.broadcast_buffers);
  const std::vector<Tensor>& parameters = inventory.trained;
  const Collective collective(op, inventory.terms);
  const Share share = find_share(op, collective, loss, samples);

  const NoGrad no_grad;
  Transfers transfers;
  complete_or_stop(op, [&] {
    const bool uses_buckets = sends && job().size > 1;
    Buckets buckets(parameters, options.bucket_cap_mb * (1 << 20), transfers);
    std::map<std::string, Tensor> earlier = std::exchange(held, {});
    std::vector<Tensor> grads(parameters.size());
    const auto receive = [&](size_t index, Tensor grad) {
      grads[index] = std::move(earlier[inventory.trained_keys[index]]);
      if (grad.defined()) add_gradient(grads[index], std::move(grad));
      if (uses_buckets) buckets.put(index, std::exchange(grads[index], {}));
    };
    if (share.seed.defined()) {
      backward_handing_over(loss, share.seed, pass_options.retain_graph.value_or(false), parameters,
                            receive);
    } else {
      for (size_t index = parameters.size(); index-- > 0;) receive(index, {});
    }

    broadcast_all(inventory.copied, transfers);
    transfers.finish();
    for (size_t index = 0; index < parameters.size(); ++index) {
      Tensor grad = uses_buckets ? buckets.sum(index) : std::move(grads[index]);
      if (!grad.defined()) continue;
      if (sends) {
        deposit(slot_of(parameters[index]), std::move(grad));
      } else {
        held[inventory.trained_keys[index]] = std::move(grad);
      }
    }
  });
  return share.mean_loss;
}

DataParallel::DataParallel(const DataParallelOptions& options, nn::ModuleRef module)
    : state_(new State{module, options}) {
  if (!(options.bucket_cap_mb >= 0)) {
    fail("DataParallel: bucket_cap_mb is {}; give 0 or more", options.bucket_cap_mb);
  }
  const State::Inventory inventory = state_->take_inventory(true, true);
  const Collective collective("DataParallel", inventory.terms);
  Transfers transfers;
  complete_or_stop("DataParallel", [&] { broadcast_all(inventory.copied, transfers); });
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

void DataParallel::zero_grad() { state_->held.clear(); }

}  // namespace spool::distributed
