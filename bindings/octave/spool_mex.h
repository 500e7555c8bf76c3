#pragma once

// Runs spool code as a MEX function of MATLAB or Octave. examples/logSumExp.cpp shows how.

#include <mex.h>
#include <spool/ops/creation.h>

#include <cstdint>
#include <cstdio>
#include <exception>
#include <new>
#include <string>
#include <utility>
#include <vector>

namespace spool::detail {

/// The largest whole number that a double tells from its neighbours, and so the largest size.
inline constexpr int64_t largest_mex_size = (int64_t{1} << 53) - 1;

inline constexpr std::pair<mxClassID, DType> mex_classes[] = {
    {mxDOUBLE_CLASS, float64}, {mxSINGLE_CLASS, float32}, {mxLOGICAL_CLASS, bool_},
    {mxUINT8_CLASS, uint8},    {mxINT8_CLASS, int8},      {mxINT16_CLASS, int16},
    {mxINT32_CLASS, int32},    {mxINT64_CLASS, int64}};

#ifdef SPOOL_MEX_UNCOPIED
/// An uninitialised array that Octave returns without a copy, or null. See uncopied_array.cpp.
void* new_uncopied_array(const Shape& shape, DType dtype);
#endif

/// An uninitialised array, which the interpreter frees unless it is returned.
inline mxArray* create_array(const Shape& shape, DType dtype) {
#ifdef SPOOL_MEX_UNCOPIED
  if (void* array = new_uncopied_array(shape, dtype)) {
    mxSetCell(mxCreateCellMatrix(1, 1), 0, array);  // the cell frees it when the call ends
    return array;
  }
#endif
  std::vector<mwSize> sizes(shape.begin(), shape.end());
  const auto ndim = static_cast<mwSize>(sizes.size());
  if (dtype == bool_) return mxCreateLogicalArray(ndim, sizes.data());
  for (const auto& [id, its_dtype] : mex_classes) {
    if (its_dtype == dtype) return mxCreateUninitNumericArray(ndim, sizes.data(), id, mxREAL);
  }
  throw Error("a result cannot be " + to_string(dtype) + "; convert it with to(float32)");
}

inline Tensor borrow_array(const mxArray* array, const Shape& shape, DType dtype, bool read_only) {
  Shape strides;
  int64_t step = 1;
  for (const int64_t size : shape) {
    strides.push_back(step);
    step *= size > 0 ? size : 1;
  }
  return borrow({mxGetData(array), dtype, read_only}, shape, &strides, {});
}

/// Calls `visitor(elements)` with a pointer of the array's own type, if that is numeric.
template <class Visitor>
bool visit_numbers(const mxArray* array, const Visitor& visitor) {
  const auto visit_as = [&]<class T>(mxClassID id, T) {
    if (mxGetClassID(array) != id) return false;
    visitor(static_cast<const T*>(mxGetData(array)));
    return true;
  };
  return visit_as(mxDOUBLE_CLASS, double{}) || visit_as(mxSINGLE_CLASS, float{}) ||
         visit_as(mxINT8_CLASS, int8_t{}) || visit_as(mxUINT8_CLASS, uint8_t{}) ||
         visit_as(mxINT16_CLASS, int16_t{}) || visit_as(mxUINT16_CLASS, uint16_t{}) ||
         visit_as(mxINT32_CLASS, int32_t{}) || visit_as(mxUINT32_CLASS, uint32_t{}) ||
         visit_as(mxINT64_CLASS, int64_t{}) || visit_as(mxUINT64_CLASS, uint64_t{});
}

}  // namespace spool::detail

namespace spool::mex {

/// One input of a call. Its tensors are valid only until the call ends.
class Input {
 public:
  Input(const mxArray* array, std::string name) : array_(array), name_(std::move(name)) {}

  /// For what this class does not read, such as text, cells and structs.
  const mxArray* array() const { return array_; }

  /// The caller's memory, read-only, with the caller's sizes: x[{i, j}] is x(i + 1, j + 1).
  Tensor tensor() const {
    check_full_and_real();
    for (const auto& [id, dtype] : detail::mex_classes) {
      if (id == mxGetClassID(array_)) return detail::borrow_array(array_, shape(), dtype, true);
    }
    refuse_class("double, single, logical, uint8 or of a signed integer class");
  }

  /// The same for an input that must be single or double.
  Tensor floats() const {
    if (!mxIsSingle(array_) && !mxIsDouble(array_)) refuse_class("single or double");
    return tensor();
  }

  /// The same as a matrix, whose columns run through all the dimensions after the first.
  Tensor matrix() const {
    return detail::borrow_array(array_, {mxGetM(array_), mxGetN(array_)}, floats().dtype(), true);
  }

  /// From indices of 1 to `size`, or a logical mask, an int64 vector of positions that start at 0.
  Tensor indices(int64_t size = detail::largest_mex_size) const {
    if (mxIsLogical(array_)) return mask_positions(size);
    return whole_numbers(1, size, 1);
  }

  /// The elements, which must be whole numbers of at least `least`.
  std::vector<int64_t> integers(int64_t least) const {
    return whole_numbers(least, detail::largest_mex_size, 0).to_vector<int64_t>();
  }

  /// The only element, which must be a whole number of at least `least`.
  int64_t integer(int64_t least) const {
    if (numel() != 1) {
      throw Error(name_ + " must be one number, but has " + std::to_string(numel()) + " elements");
    }
    return integers(least)[0];
  }

 private:
  int64_t numel() const { return static_cast<int64_t>(mxGetNumberOfElements(array_)); }

  Shape shape() const {
    const auto ndim = static_cast<int64_t>(mxGetNumberOfDimensions(array_));
    if (ndim > max_ndim) {
      throw Error(name_ + " has " + std::to_string(ndim) + " dimensions; reshape it to at most " +
                  std::to_string(max_ndim));
    }
    const mwSize* sizes = mxGetDimensions(array_);
    return std::vector<int64_t>(sizes, sizes + ndim);
  }

  void check_full_and_real() const {
    if (mxIsSparse(array_)) throw Error(name_ + " is sparse; convert it with full()");
    if (mxIsComplex(array_)) throw Error(name_ + " is complex; pass real() and imag() separately");
  }

  [[noreturn]] void refuse_class(const char* wanted) const {
    throw Error(name_ + " must be " + wanted + ", but its class is " + mxGetClassName(array_));
  }

  [[noreturn]] void refuse_element(int64_t position, double value, int64_t least,
                                   int64_t most) const {
    char text[32];
    std::snprintf(text, sizeof text, "%.17g", value);
    throw Error(name_ + "(" + std::to_string(position + 1) + ") is " + text +
                ", but must be a whole number from " + std::to_string(least) + " to " +
                std::to_string(most));
  }

  Tensor whole_numbers(int64_t least, int64_t most, int64_t origin) const {
    check_full_and_real();
    const int64_t count = numel();
    Tensor result;
    const auto convert = [&](const auto* elements) {
      result = empty(count, {int64, Device::cpu()});
      int64_t* numbers = result.data_ptr<int64_t>();
      for (int64_t i = 0; i < count; ++i) {
        const auto value = static_cast<double>(elements[i]);
        const bool in_range =
            value >= static_cast<double>(least) && value <= static_cast<double>(most);
        if (!in_range || static_cast<double>(static_cast<int64_t>(value)) != value) {
          refuse_element(i, value, least, most);
        }
        numbers[i] = static_cast<int64_t>(value) - origin;
      }
    };
    if (!detail::visit_numbers(array_, convert)) refuse_class("numeric");
    return result;
  }

  Tensor mask_positions(int64_t size) const {
    check_full_and_real();
    const mxLogical* mask = mxGetLogicals(array_);
    std::vector<int64_t> positions;
    for (int64_t i = 0, count = numel(); i < count; ++i) {
      if (mask[i]) positions.push_back(i);
    }
    if (!positions.empty() && positions.back() >= size) {
      throw Error(name_ + "(" + std::to_string(positions.back() + 1) +
                  ") is true, but the last valid position is " + std::to_string(size));
    }
    return spool::tensor(positions, {.device = Device::cpu()});
  }

  const mxArray* array_;
  std::string name_;
};

/// The inputs and outputs of one call, both counted from 0.
class Call {
 public:
  Call(int output_count, mxArray** outputs, int input_count, const mxArray** inputs)
      : output_count_(output_count > 0 ? output_count : 1),
        outputs_(outputs),
        input_count_(input_count),
        inputs_(inputs) {}

  int input_count() const { return input_count_; }
  /// How many outputs the caller wants, which is at least one, for `ans`.
  int output_count() const { return output_count_; }

  /// Throws, showing `usage`, unless the numbers of inputs and outputs fit.
  void expect(const char* usage, int least_inputs, int most_inputs, int most_outputs = 1) const {
    const char* fault = input_count_ < least_inputs    ? "too few inputs"
                        : input_count_ > most_inputs   ? "too many inputs"
                        : output_count_ > most_outputs ? "too many outputs"
                                                       : nullptr;
    if (fault != nullptr) throw Error(std::string(fault) + "; call it as " + usage);
  }

  /// An input, which error messages call `name`.
  Input input(int position, std::string name) const {
    if (position < 0 || position >= input_count_) throw Error("the input " + name + " is missing");
    return {inputs_[position], std::move(name)};
  }

  /// Makes an output and returns its uninitialised memory, for an op to write to. A vector becomes
  /// a column.
  Tensor output(int position, const Shape& shape, DType dtype) const {
    double count = 1;
    for (const int64_t size : shape) {
      if (size < 0) throw Error("a result cannot have the size " + std::to_string(size));
      count *= static_cast<double>(size > 0 ? size : 1);
    }
    if (count > static_cast<double>(detail::largest_mex_size)) throw std::bad_alloc();

    Shape sizes = shape;
    while (sizes.size() < 2) sizes.push_back(1);
    mxArray* array = detail::create_array(sizes, dtype);
    if (position >= 0 && position < output_count_) outputs_[position] = array;
    return detail::borrow_array(array, shape, dtype, false);
  }

  /// Copies `value`, from any device, to an output if the caller wants that one.
  void set_output(int position, const Tensor& value) const {
    if (position >= output_count_) return;
    output(position, value.shape(), value.dtype()).copy_(value.detach());
  }

 private:
  int output_count_;
  mxArray** outputs_;
  int input_count_;
  const mxArray** inputs_;
};

/// Calls `body(call)` with the arguments of mexFunction. An exception becomes an error of the
/// interpreter, with the identifier spool:error or spool:outOfMemory.
template <class Body>
void run(int nlhs, mxArray** plhs, int nrhs, const mxArray** prhs, const Body& body) {
  // Unloading spool would take the code away from under its waiting threads.
  if (!mexIsLocked()) mexLock();

  // MATLAB's errors need not run destructors, so one is raised only when nothing is left to
  // destroy.
  char message[1024];
  const char* identifier = "spool:outOfMemory";
  try {
    Call call(nlhs, plhs, nrhs, prhs);
    body(call);
    return;
  } catch (const std::bad_alloc&) {
    std::snprintf(message, sizeof message, "out of memory; check the sizes, or work in batches");
  } catch (const std::exception& error) {
    if (dynamic_cast<const OutOfMemory*>(&error) == nullptr) identifier = "spool:error";
    std::snprintf(message, sizeof message, "%s", error.what());
  }
  mexErrMsgIdAndTxt(identifier, "%s", message);
}

}  // namespace spool::mex
