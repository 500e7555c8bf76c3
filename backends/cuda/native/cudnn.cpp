#include <spool/backends/cuda/job.h>

#ifndef SPOOL_HAS_CUDNN

bool spool::detail::gpu::platform::convolve(Job& job, const ConvolutionCall& /*call*/) {
  job.refuse("on a GPU this needs cuDNN; install it, and build spool again");
}

#else

#include <cudnn.h>
#include <spool/backends/cuda/library_calls.h>
#include <spool/backends/cuda/native/check.h>
#include <spool/backends/cuda/native/per_device.h>
#include <spool/backends/cuda/native/shared_library.h>

#include <map>
#include <memory>

namespace spool::detail::gpu {
namespace {

using Pass = kernel::Convolution::Pass;

template <class Descriptor>
using Owned = std::unique_ptr<std::remove_pointer_t<Descriptor>, cudnnStatus_t (*)(Descriptor)>;

/// A problem as cuDNN takes it, with the algorithm chosen for it.
struct Plan {
  Owned<cudnnTensorDescriptor_t> x, y;
  Owned<cudnnFilterDescriptor_t> weight;
  Owned<cudnnConvolutionDescriptor_t> convolution;
  /// Negative if there is none.
  int algorithm = -1;
  size_t workspace_bytes = 0;
};

class Cudnn {
 public:
  explicit Cudnn(Job& job) : library(job.op(), format_message("libcudnn.so.{}", CUDNN_MAJOR)) {
    op_ = job.op();
    check(cudnnCreate(&handle_));
    check(cudnnSetStream(handle_, native(job.stream())));
  }

  bool convolve(Job& job, const ConvolutionCall& call) {
    op_ = job.op();
    const Plan& plan = plan_for(call.problem);
    if (plan.algorithm >= 0) execute(job, call, plan);
    return plan.algorithm >= 0;
  }

 private:
  /// Bounds the memory of a program whose shapes never repeat.
  static constexpr size_t most_plans = 1024;
  static constexpr size_t largest_workspace = size_t{1} << 30;

  void execute(Job& job, const ConvolutionCall& call, const Plan& plan) const {
    const size_t bytes = plan.workspace_bytes;
    void* workspace = bytes > 0 ? job.scratch<std::byte>(static_cast<int64_t>(bytes)) : nullptr;
    const void* alpha = scale_factor(call.problem.dtype, true);
    const void* beta = scale_factor(call.problem.dtype, call.accumulate);
    switch (call.problem.pass) {
      case Pass::forward:
        return check(cudnnConvolutionForward(handle_, alpha, plan.x.get(), call.x,
                                             plan.weight.get(), call.weight, plan.convolution.get(),
                                             static_cast<cudnnConvolutionFwdAlgo_t>(plan.algorithm),
                                             workspace, bytes, beta, plan.y.get(), call.y));
      case Pass::backward_data:
        return check(cudnnConvolutionBackwardData(
            handle_, alpha, plan.weight.get(), call.weight, plan.y.get(), call.y,
            plan.convolution.get(), static_cast<cudnnConvolutionBwdDataAlgo_t>(plan.algorithm),
            workspace, bytes, beta, plan.x.get(), call.x));
      case Pass::backward_weight:
        return check(cudnnConvolutionBackwardFilter(
            handle_, alpha, plan.x.get(), call.x, plan.y.get(), call.y, plan.convolution.get(),
            static_cast<cudnnConvolutionBwdFilterAlgo_t>(plan.algorithm), workspace, bytes, beta,
            plan.weight.get(), call.weight));
    }
  }

  void check(cudnnStatus_t status) const {
    if (status != CUDNN_STATUS_SUCCESS)
      fail("{}: cuDNN failed: {}", op_, cudnnGetErrorString(status));
  }

  template <class Descriptor>
  Owned<Descriptor> make(cudnnStatus_t (*create)(Descriptor*),
                         cudnnStatus_t (*destroy)(Descriptor)) const {
    Descriptor descriptor = nullptr;
    check(create(&descriptor));
    return {descriptor, destroy};
  }

  const Plan& plan_for(const ConvolutionProblem& problem) {
    if (const auto found = plans_.find(problem); found != plans_.end()) return found->second;
    if (plans_.size() == most_plans) plans_.clear();
    return plans_.emplace(problem, make_plan(problem)).first->second;
  }

  Plan make_plan(const ConvolutionProblem& problem) const {
    const cudnnDataType_t type = problem.dtype == float64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT;
    Plan plan = {make(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor),
                 make(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor),
                 make(cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor),
                 make(cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor)};
    auto* x = plan.x.get();
    auto* y = plan.y.get();
    auto* weight = plan.weight.get();
    auto* convolution = plan.convolution.get();
    const auto format = problem.channels_last ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW;
    for (const auto& [tensor, sizes] : {std::pair(x, problem.x), std::pair(y, problem.y)}) {
      check(
          cudnnSetTensor4dDescriptor(tensor, format, type, sizes[0], sizes[1], sizes[2], sizes[3]));
    }
    check(cudnnSetFilter4dDescriptor(weight, type, format, problem.weight[0], problem.weight[1],
                                     problem.weight[2], problem.weight[3]));
    check(cudnnSetConvolution2dDescriptor(convolution, problem.padding[0], problem.padding[1],
                                          problem.stride[0], problem.stride[1], problem.dilation[0],
                                          problem.dilation[1], CUDNN_CROSS_CORRELATION, type));
    check(cudnnSetConvolutionGroupCount(convolution, problem.groups));
    // cuDNN's default is to use TF32.
    const bool is_exact = type == CUDNN_DATA_FLOAT && !problem.tf32;
    check(cudnnSetConvolutionMathType(convolution, is_exact ? CUDNN_FMA_MATH : CUDNN_DEFAULT_MATH));

    switch (problem.pass) {
      case Pass::forward:
        choose(plan, cudnnGetConvolutionForwardAlgorithm_v7,
               cudnnGetConvolutionForwardWorkspaceSize, x, weight, y);
        break;
      case Pass::backward_data:
        choose(plan, cudnnGetConvolutionBackwardDataAlgorithm_v7,
               cudnnGetConvolutionBackwardDataWorkspaceSize, weight, y, x);
        break;
      case Pass::backward_weight:
        choose(plan, cudnnGetConvolutionBackwardFilterAlgorithm_v7,
               cudnnGetConvolutionBackwardFilterWorkspaceSize, x, y, weight);
    }
    return plan;
  }

  /// Takes the first of cuDNN's ranking that works in modest memory. Timing the algorithms instead
  /// would make the host wait, and the rounding vary from run to run.
  template <class Ranked, class Measure, class First, class Second, class Result>
  void choose(Plan& plan,
              cudnnStatus_t (*rank)(cudnnHandle_t, First, Second, cudnnConvolutionDescriptor_t,
                                    Result, int, int*, Ranked*),
              Measure measure, First first, Second second, Result result) const {
    constexpr int room = 16;
    Ranked ranking[room];
    int count = 0;
    const cudnnStatus_t status =
        rank(handle_, first, second, plan.convolution.get(), result, room, &count, ranking);
    if (status == CUDNN_STATUS_NOT_SUPPORTED) return;
    check(status);
    for (int i = 0; i < count; ++i) {
      if (ranking[i].status == CUDNN_STATUS_SUCCESS &&
          measure(handle_, first, second, plan.convolution.get(), result, ranking[i].algo,
                  &plan.workspace_bytes) == CUDNN_STATUS_SUCCESS &&
          plan.workspace_bytes <= largest_workspace) {
        plan.algorithm = ranking[i].algo;
        return;
      }
    }
  }

  SharedLibrary library;
  SPOOL_IMPORT(cudnnCreate);
  SPOOL_IMPORT(cudnnSetStream);
  SPOOL_IMPORT(cudnnGetErrorString);
  SPOOL_IMPORT(cudnnCreateTensorDescriptor);
  SPOOL_IMPORT(cudnnDestroyTensorDescriptor);
  SPOOL_IMPORT(cudnnSetTensor4dDescriptor);
  SPOOL_IMPORT(cudnnCreateFilterDescriptor);
  SPOOL_IMPORT(cudnnDestroyFilterDescriptor);
  SPOOL_IMPORT(cudnnSetFilter4dDescriptor);
  SPOOL_IMPORT(cudnnCreateConvolutionDescriptor);
  SPOOL_IMPORT(cudnnDestroyConvolutionDescriptor);
  SPOOL_IMPORT(cudnnSetConvolution2dDescriptor);
  SPOOL_IMPORT(cudnnSetConvolutionGroupCount);
  SPOOL_IMPORT(cudnnSetConvolutionMathType);
  SPOOL_IMPORT(cudnnGetConvolutionForwardAlgorithm_v7);
  SPOOL_IMPORT(cudnnGetConvolutionForwardWorkspaceSize);
  SPOOL_IMPORT(cudnnConvolutionForward);
  SPOOL_IMPORT(cudnnGetConvolutionBackwardDataAlgorithm_v7);
  SPOOL_IMPORT(cudnnGetConvolutionBackwardDataWorkspaceSize);
  SPOOL_IMPORT(cudnnConvolutionBackwardData);
  SPOOL_IMPORT(cudnnGetConvolutionBackwardFilterAlgorithm_v7);
  SPOOL_IMPORT(cudnnGetConvolutionBackwardFilterWorkspaceSize);
  SPOOL_IMPORT(cudnnConvolutionBackwardFilter);

  const char* op_;
  cudnnHandle_t handle_ = nullptr;
  std::map<ConvolutionProblem, Plan> plans_;
};

}  // namespace

bool platform::convolve(Job& job, const ConvolutionCall& call) {
  if (call.problem.channels_last && call.problem.dtype == float64) return false;
  return per_device<Cudnn>(job).convolve(job, call);
}

}  // namespace spool::detail::gpu

#endif
