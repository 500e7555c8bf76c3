#include <spool/autograd/entry.h>
#include <spool/distributed/fingerprint.h>
#include <spool/distributed/transfers.h>
#include <spool/distributed/weight_check.h>
#include <spool/ops/complex/complex.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/tensor/fail.h>
#include <spool/tensor/memory/storage.h>
#include <spool/tensor/tensor_impl.h>

#include <algorithm>
#include <limits>

namespace spool::detail {
namespace {

struct Difference {
  double largest = 0;
  bool is_rounding = true;
};

/// Between this rank's `x` and that of rank 0.
Difference difference_from_first(const Tensor& x) {
  if (x.is_complex()) return difference_from_first(view_as_real(x));
  const Tensor own = host_buffer(x.shape(), float64).copy_(x);
  const Tensor first = own.clone();
  Transfers transfers;
  transfers.start_broadcast(first, 0);
  transfers.finish();
  const Tensor is_same = (own == first) | (isnan(own) & isnan(first));
  const auto largest = where(is_same, 0, abs(own - first)).max().item<double>();
  const auto scale = where(isfinite(first), abs(first), 0).max().item<double>();
  const double epsilon = x.dtype() == float64    ? std::numeric_limits<double>::epsilon()
                         : x.is_floating_point() ? std::numeric_limits<float>::epsilon()
                                                 : 0;
  return {largest, largest <= 4 * epsilon * scale};
}

}  // namespace

bool WeightCheck::Measured::is_current() const {
  return impl_of(member.tensor).storage.get() == storage && storage->version() == version;
}

bool WeightCheck::Measured::changed_only_by_step() const {
  const TensorImpl& impl = impl_of(member.tensor);
  return is_current() || (impl.storage.get() == storage && impl.grad_owner &&
                          impl.grad_owner->slot->stepped_version == storage->version());
}

void WeightCheck::start() {
  static uint64_t count = 0;
  number_ = count++;
}

WeightCheck::~WeightCheck() {
  // After training a rank may change its weights, for example by loading the best weights to
  // evaluate them.
  if (have_differed_ || measured_.empty() || std::uncaught_exceptions() > 0 ||
      !std::ranges::all_of(measured_, &Measured::changed_only_by_step)) {
    return;
  }
  try {
    std::vector<Member> parameters;
    for (const Measured& each : measured_) parameters.push_back(each.member);
    compare_at_end(number_, measure(parameters));
  } catch (const Error&) {
    // Queued work on a weight has failed, and the next read of that weight will throw.
  }
}

uint64_t WeightCheck::measure(const std::vector<Member>& parameters) {
  std::vector<Measured> now;
  uint64_t joint = 0;
  for (const Member& member : parameters) {
    const Measured* before = now.size() < measured_.size() ? &measured_[now.size()] : nullptr;
    // A trainable parameter is always hashed, since a write through a pointer leaves the version as
    // it was.
    const bool is_known = before != nullptr && !member.tensor.requires_grad() &&
                          identity(before->member.tensor) == identity(member.tensor) &&
                          before->is_current();
    const Storage* storage = impl_of(member.tensor).storage.get();
    now.push_back({member, storage, storage->version(),
                   is_known ? before->fingerprint : fingerprint(member.tensor)});
    joint = mix(joint, now.back().fingerprint);
  }
  measured_ = std::move(now);
  return joint;
}

std::vector<Tensor> WeightCheck::find_drift(const char* op, const Collective& collective) {
  have_differed_ = true;
  std::vector<uint64_t> own;
  for (const Measured& each : measured_) own.push_back(each.fingerprint);
  const std::vector<uint64_t> all = collective.gather(own);

  std::vector<Tensor> drifted;
  for (size_t index = 0; index < own.size(); ++index) {
    bool differs = false;
    for (size_t i = index; i < all.size(); i += own.size()) differs |= all[i] != own[index];
    if (!differs) continue;
    const Member& member = measured_[index].member;
    Difference difference;
    complete_or_stop(op, [&] { difference = difference_from_first(member.tensor); });
    const std::vector<Difference> differences = collective.gather(std::vector{difference});
    const auto outlier = std::ranges::find(differences, false, &Difference::is_rounding);
    if (outlier != differences.end()) {
      fail(
          "{}: \"{}\" on rank {} differs from that on rank 0 by up to {:.3g}; every rank must make "
          "the same steps, with the same options and clipping, and load the same weights and "
          "optimiser state",
          op, member.key, outlier - differences.begin(), outlier->largest);
    }
    drifted.push_back(member.tensor);
  }
  return drifted;
}

}  // namespace spool::detail
