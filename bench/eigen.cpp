// The cases that Eigen has an op for. Each writes into a result that was allocated beforehand, and
// runs in the fastest of the ways given for it, on all threads or on one.

#define EIGEN_USE_THREADS

#include <omp.h>

#include <Eigen/Core>
#include <chrono>
#include <limits>
#include <unsupported/Eigen/CXX11/Tensor>

#include "runner.h"

namespace bench {
namespace {

template <class T>
using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using Floats = Matrix<float>;
using Device = Eigen::ThreadPoolDevice;
template <Eigen::Index... Values>
using Fixed = Eigen::IndexList<Eigen::type2index<Values>...>;

template <class T, class... Size>
auto view(Matrix<T>& matrix, Size... sizes) {
  using Tensor = Eigen::Tensor<T, sizeof...(Size), Eigen::RowMajor>;
  return Eigen::TensorMap<Tensor, Eigen::AlignedMax>(matrix.data(), sizes...);
}
template <class T>
auto grid(Matrix<T>& matrix) {
  return view(matrix, matrix.rows(), matrix.cols());
}
template <class T>
auto flat(Matrix<T>& matrix) {
  return view(matrix, matrix.size());
}

int thread_count = omp_get_max_threads();

/// Sets the threads of matrix products, and returns a device with as many for tensor expressions.
Device use_threads(int count) {
  static Eigen::ThreadPool pool(thread_count);
  Eigen::setNbThreads(count);
  return {&pool, count};
}

/// What a case works on. Most use only a few of these.
template <class In, class Out>
struct Operands {
  Matrix<In> a;
  Matrix<In> b;
  Matrix<In> c;
  Matrix<bool> mask;
  std::vector<Eigen::Index> positions;
  Matrix<Out> out;
  Device device = use_threads(1);
};

template <class In, class Out>
class EigenTrial final : public Trial {
 public:
  using Data = Operands<In, Out>;
  using Way = void (*)(Data&);

  EigenTrial(Data operands, const std::vector<Way>& ways) : x_(std::move(operands)) {
    double least = std::numeric_limits<double>::infinity();
    int best_threads = 1;
    for (const int threads : {thread_count, 1}) {
      x_.device = use_threads(threads);
      for (const Way way : ways) {
        if (const double seconds = least_seconds(way); seconds < least) {
          least = seconds;
          way_ = way;
          best_threads = threads;
        }
      }
    }
    x_.device = use_threads(best_threads);
  }

  void repeat(int64_t count) override {
    for (int64_t i = 0; i < count; ++i) way_(x_);
  }

  Outcome step_and_read() override {
    // What another way left there must not pass for this one's result.
    x_.out.setZero();
    way_(x_);
    return {{x_.out.data(), x_.out.data() + x_.out.size()}, sizeof(Out)};
  }

 private:
  double least_seconds(Way way) {
    using Clock = std::chrono::steady_clock;
    const Clock::time_point end = Clock::now() + std::chrono::milliseconds(10);
    std::chrono::duration<double> least = std::chrono::hours(1);
    for (int runs = 0; runs < 2 || Clock::now() < end; ++runs) {
      const Clock::time_point start = Clock::now();
      way(x_);
      least = std::min<std::chrono::duration<double>>(least, Clock::now() - start);
    }
    return least.count();
  }

  Data x_;
  Way way_ = nullptr;
};

Floats as_matrix(const std::vector<float>& values, const Sizes& shape) {
  const auto count = static_cast<int64_t>(values.size());
  return Floats::Map(values.data(), count / shape.back(), shape.back());
}

/// Leading axes are merged into the rows.
Floats input(const Sizes& shape) {
  return as_matrix(random_values(scaled(shape), 1), scaled(shape));
}

/// `make` fills in the operands and gives the result its size.
template <class In = float, class Out = In>
void add(const char* name, const std::function<void(typename EigenTrial<In, Out>::Data&)>& make,
         const std::vector<typename EigenTrial<In, Out>::Way>& ways,
         Result result = Result::exact) {
  const auto prepare = [=] {
    Operands<In, Out> operands;
    make(operands);
    return std::make_unique<EigenTrial<In, Out>>(std::move(operands), ways);
  };
  add_case(name, prepare, result);
}

/// Makes up to three inputs, and a result of the shape given or else of the first input's.
auto of(const std::vector<Sizes>& shapes, const Sizes& result = {}) {
  return [=](auto& x) {
    using In = typename decltype(x.a)::Scalar;
    const std::array inputs = {&x.a, &x.b, &x.c};
    for (size_t i = 0; i < shapes.size(); ++i) *inputs[i] = input(shapes[i]).template cast<In>();
    const Sizes size = result.empty() ? Sizes{x.a.rows(), x.a.cols()} : scaled(result);
    x.out.resize(size[0], size[1]);
  };
}

using X = Operands<float, float>&;
const Sizes tiny = {4, 4};
const Sizes square = {2048, 2048};
const Sizes column = {2048, 1};
const Sizes gemm = {1024, 1024};

void add_matrices(X x) { x.out = x.a + x.b; }
void add_tensors(X x) { flat(x.out).device(x.device) = flat(x.a) + flat(x.b); }
void sum_matrix(X x) { x.out(0, 0) = x.a.sum(); }
template <class T>
void multiply(Operands<T, T>& x) {
  x.out.noalias() = x.a * x.b;
}

void add_small_cases() {
  add("small/add", of({tiny, tiny}), {add_matrices});
  add("small/times a scalar", of({tiny}), {[](X x) { x.out = x.a * 2.5F; }});
  add("small/sum", of({tiny}, {1, 1}), {sum_matrix});
  add("small/matmul", of({tiny, tiny}), {multiply});
}

void add_maps() {
  for (const auto& [name, size] : {std::pair{"large/add 64K", 1 << 16},
                                   {"large/add 4M", 1 << 22},
                                   {"large/add 16M", 1 << 24}}) {
    add(name, of({{size}, {size}}), {add_matrices, add_tensors});
  }
  add("large/(a*b+c)*0.5-a", of({square, square, square}), {[](X x) {
        flat(x.out).device(x.device) = (flat(x.a) * flat(x.b) + flat(x.c)) * 0.5F - flat(x.a);
      }});
  const auto broadcast_matrix = [](X x) { x.out = x.a.rowwise() + x.b.row(0); };
  const auto broadcast_tensor = [](X x) {
    const Eigen::array<Eigen::Index, 2> repeats = {x.a.rows(), 1};
    grid(x.out).device(x.device) = grid(x.a) + grid(x.b).broadcast(repeats);
  };
  add("large/row broadcast", of({square, {2048}}), {broadcast_matrix, broadcast_tensor});
  add("large/add a transpose", of({square, square}), {[](X x) {
        grid(x.out).device(x.device) = grid(x.a) + grid(x.b).shuffle(Eigen::array<int, 2>{1, 0});
      }});
  add("large/copy a transpose", of({square}), {[](X x) {
        grid(x.out).device(x.device) = grid(x.a).shuffle(Eigen::array<int, 2>{1, 0});
      }});
  add("large/exp", of({square}), {[](X x) { flat(x.out).device(x.device) = flat(x.a).exp(); }});
  add("large/tanh", of({square}), {[](X x) { flat(x.out).device(x.device) = flat(x.a).tanh(); }});
  add<float, bool>("large/compare", of({square, square}),
                   {[](auto& x) { flat(x.out).device(x.device) = flat(x.a) > flat(x.b); }});
  const auto mask_and_two = [](X x) {
    x.mask = input(square).array() > 0;
    of({square, square})(x);
  };
  add("large/where", mask_and_two,
      {[](X x) { flat(x.out).device(x.device) = flat(x.mask).select(flat(x.a), flat(x.b)); }});
  using Bytes = Operands<uint8_t, float>&;
  const auto bytes = [](Bytes x) {
    x.a = as_matrix(random_indices(scaled(square), 256), scaled(square)).cast<uint8_t>();
    x.out.resizeLike(x.a);
  };
  add<uint8_t, float>("large/uint8 to float", bytes,
                      {[](Bytes x) { x.out = x.a.cast<float>(); },
                       [](Bytes x) { flat(x.out).device(x.device) = flat(x.a).cast<float>(); }});
  // Its generator keeps state, so threads cannot share it.
  const auto draw = [](X x) {
    flat(x.out).setRandom<Eigen::internal::NormalRandomGenerator<float>>();
  };
  add("large/randn", of({}, square), {draw}, Result::norm_only);
}

void add_reductions() {
  const auto sum_tensor = [](X x) { view(x.out).device(x.device) = flat(x.a).sum(); };
  add("large/sum", of({square}, {1, 1}), {sum_matrix, sum_tensor});
  // A product with ones is the usual way to get Eigen's fastest kernels for a sum.
  add("large/sum down", of({square}, {1, 2048}),
      {[](X x) { x.out.row(0).noalias() = Eigen::RowVectorXf::Ones(x.a.rows()) * x.a; },
       [](X x) { flat(x.out).device(x.device) = grid(x.a).sum(Fixed<0>()); }});
  const std::vector<void (*)(X)> across = {
      [](X x) { x.out.col(0) = x.a.rowwise().sum(); },
      [](X x) { flat(x.out).device(x.device) = grid(x.a).sum(Fixed<1>()); }};
  add("large/sum across", of({square}, column), across);
  constexpr int64_t short_rows = 2048 * 2048 / 10;
  add("large/sum rows of 10", of({{short_rows, 10}}, {short_rows, 1}), across);
  add<float, Eigen::Index>("large/argmax", of({square}, column),
                           {[](auto& x) { flat(x.out).device(x.device) = grid(x.a).argmax(1); }});
  add("large/cumsum down", of({square}),
      {[](X x) { grid(x.out).device(x.device) = grid(x.a).cumsum(0); }});
  add("large/cumsum across", of({square}),
      {[](X x) { grid(x.out).device(x.device) = grid(x.a).cumsum(1); }});
}

void add_copies() {
  const auto side_by_side = [](X x) {
    of({square, square})(x);
    x.out.resize(x.a.rows(), 2 * x.a.cols());
  };
  const auto fill_slices = [](X x) {
    using Pair = Eigen::array<Eigen::Index, 2>;
    const Pair size = {x.a.rows(), x.a.cols()};
    grid(x.out).slice(Pair{0, 0}, size).device(x.device) = grid(x.a);
    grid(x.out).slice(Pair{0, size[1]}, size).device(x.device) = grid(x.b);
  };
  add("large/cat", side_by_side, {[](X x) { x.out << x.a, x.b; }, fill_slices});
  const auto with_positions = [](X x) {
    of({square})(x);
    const std::vector<float> drawn = random_indices({x.a.rows()}, x.a.rows());
    x.positions.assign(drawn.begin(), drawn.end());
  };
  const auto row_by_row = [](X x) {
#pragma omp parallel for num_threads(Eigen::nbThreads())
    for (Eigen::Index i = 0; i < x.a.rows(); ++i) x.out.row(i) = x.a.row(x.positions[i]);
  };
  add("large/index_select rows", with_positions, {row_by_row});
  add("large/index_select columns", with_positions,
      {[](X x) { x.out = x.a(Eigen::all, x.positions); }});
}

void add_products() {
  add("gemm/1024", of({gemm, gemm}), {multiply});
  add("gemm/1024 transposed", of({gemm, gemm}),
      {[](X x) { x.out.noalias() = x.a * x.b.transpose(); }});
  add("gemm/vector times matrix", of({{1024}, gemm}),
      {[](X x) { x.out.row(0).noalias() = x.a.row(0) * x.b; }});
  const auto batch_by_batch = [](X x) {
    const Eigen::Index n = x.a.cols();
#pragma omp parallel for num_threads(Eigen::nbThreads())
    for (Eigen::Index row = 0; row < x.a.rows(); row += n) {
      x.out.middleRows(row, n).noalias() = x.a.middleRows(row, n) * x.b.middleRows(row, n);
    }
  };
  add("gemm/64 batches of 64", of({{64, 64, 64}, {64, 64, 64}}), {batch_by_batch});
  add("gemm/64", of({{64, 64}, {64, 64}}), {multiply});
  add<double>("gemm/1024 float64", of({gemm, gemm}), {multiply});
}

Setting setting() {
#if defined(EIGEN_VECTORIZE_AVX512)
  const std::string isa = "avx512";
#elif defined(EIGEN_VECTORIZE_AVX2)
  const std::string isa = "avx2";
#else
  const std::string isa = Eigen::SimdInstructionSetsInUse();
#endif
  return {
      {"version", std::to_string(EIGEN_WORLD_VERSION) + '.' + std::to_string(EIGEN_MAJOR_VERSION) +
                      '.' + std::to_string(EIGEN_MINOR_VERSION)},
      {"isa", isa},
      {"threads", std::to_string(thread_count)}};
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  const bench::Flags flags = bench::parse_flags(argc, argv);
  if (flags.threads != 0) bench::thread_count = flags.threads;
  bench::add_small_cases();
  bench::add_maps();
  bench::add_reductions();
  bench::add_copies();
  bench::add_products();
  return bench::run_cases(flags, bench::setting);
}
