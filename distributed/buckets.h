#pragma once

#include <spool/distributed/transfers.h>

#include <vector>

namespace spool::detail {

/// Sums each parameter's gradient over the ranks. The last parameters fill the first bucket, since
/// backward usually reaches them first.
class Buckets {
 public:
  Buckets(const std::vector<Tensor>& parameters, double cap_bytes, Transfers& transfers)
      : parameters_(parameters), locations_(parameters.size()), transfers_(transfers) {
    for (size_t index = parameters.size(); index-- > 0;) {
      const DType dtype = reduction_dtype(parameters[index].dtype());
      if (buckets_.empty() || buckets_.back().dtype != dtype ||
          static_cast<double>(buckets_.back().size * element_size(dtype)) >= cap_bytes) {
        buckets_.push_back({dtype});
      }
      Bucket& bucket = buckets_.back();
      locations_[index] = {buckets_.size() - 1, bucket.size};
      bucket.size += parameters[index].numel() + 1;
      ++bucket.missing;
    }
  }

  /// Takes this rank's part of the sum and a gradient to be averaged, either of which may be
  /// undefined, and sends what can now be sent.
  void put(size_t index, const Tensor& part, const Tensor& averaged) {
    Bucket& bucket = buckets_[locations_[index].bucket];
    if (!bucket.buffer.defined()) bucket.buffer = host_buffer({bucket.size}, bucket.dtype);
    if (averaged.defined()) {
      values(index).copy_(averaged).div_(job().size);
      if (part.defined()) values(index).add_(part.to(Device::cpu()));
    } else if (part.defined()) {
      values(index).copy_(part);
    } else {
      values(index).zero_();
    }
    contributor_count(index).fill_(part.defined() || averaged.defined() ? 1 : 0);
    --bucket.missing;
    // A full bucket waits for those before it, since ranks may fill them in different orders.
    const size_t sent_before = sent_;
    for (; sent_ < buckets_.size() && buckets_[sent_].missing == 0; ++sent_) {
      transfers_.start_all_reduce(buckets_[sent_].buffer, distributed::ReduceOp::sum);
    }
    if (sent_ > sent_before && sent_ < buckets_.size()) transfers_.continue_in_background();
  }

  /// Once the transfers are finished, the sum. It is undefined if no rank had a gradient.
  Tensor sum(size_t index) const {
    if (contributor_count(index).item<double>() == 0) return {};
    return values(index).to(parameters_[index].device(), parameters_[index].dtype());
  }

 private:
  struct Bucket {
    DType dtype;
    int64_t size = 0;
    int64_t missing = 0;
    Tensor buffer = {};
  };
  struct Location {
    size_t bucket;
    int64_t offset;
  };

  Tensor values(size_t index) const {
    const Tensor& parameter = parameters_[index];
    const Location& location = locations_[index];
    return buckets_[location.bucket]
        .buffer.narrow(0, location.offset, parameter.numel())
        .view(parameter.shape());
  }
  /// The element after the values counts the ranks that had a gradient.
  Tensor contributor_count(size_t index) const {
    const Location& location = locations_[index];
    return buckets_[location.bucket].buffer.select(0, location.offset + parameters_[index].numel());
  }

  const std::vector<Tensor>& parameters_;
  std::vector<Location> locations_;
  std::vector<Bucket> buckets_;
  size_t sent_ = 0;
  Transfers& transfers_;
};

}  // namespace spool::detail
