// Products over any axes. Each reduces to one batched matmul between permuted operands.

#include <spool/ops/autocast_hook.h>
#include <spool/ops/copy.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/linalg/contraction_order.h>
#include <spool/ops/linalg/products.h>
#include <spool/ops/reduce/reductions.h>
#include <spool/ops/shape/views.h>
#include <spool/ops/support.h>
#include <spool/tensor/errors/called_op.h>

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

namespace spool {

using namespace detail;

namespace {

/// A letter's code, or for an axis under "...", its distance from the last of them.
using Label = int64_t;
using Labels = Dims;
static_assert(max_ndim < 'A');

/// A tensor with a label for each axis.
struct Term {
  Tensor tensor;
  Labels labels;

  int64_t axis_of(Label label) const {
    return std::find(labels.begin(), labels.end(), label) - labels.begin();
  }
  Shape sizes_of(const Labels& some) const {
    Shape sizes;
    for (const Label label : some) sizes.push_back(tensor.size(axis_of(label)));
    return sizes;
  }
  Tensor in_order(const Labels& order) const {
    Dims axes;
    for (const Label label : order) axes.push_back(axis_of(label));
    return permute(tensor, axes);
  }
};

LabelSet set_of(const Labels& labels) {
  LabelSet set;
  for (const Label label : labels) set.set(label);
  return set;
}

Labels only(const Labels& labels, const LabelSet& kept) {
  Labels result;
  for (const Label label : labels) {
    if (kept[label]) result.push_back(label);
  }
  return result;
}

Labels joined(Labels first, const Labels& second, const Labels& third) {
  for (const Label label : second) first.push_back(label);
  for (const Label label : third) first.push_back(label);
  return first;
}

/// Sums over the axes whose labels are not `kept`.
Term summed(const Term& term, const LabelSet& kept) {
  Dims axes;
  for (const Label label : only(term.labels, ~kept)) axes.push_back(term.axis_of(label));
  if (axes.empty()) return term;
  return {to(sum(term.tensor, axes), term.tensor.dtype()), only(term.labels, kept)};
}

/// The product of two terms, summed over the labels that are not `kept`.
Term contract(const char* op, const Term& first, const Term& second, const LabelSet& kept) {
  const LabelSet shared = set_of(first.labels) & set_of(second.labels);
  const Term a = summed(first, kept | shared);
  const Term b = summed(second, kept | shared);
  const Labels batch = only(a.labels, shared & kept);
  const Labels inner = only(a.labels, shared & ~kept);
  const Labels rows = only(a.labels, ~shared);
  const Labels columns = only(b.labels, ~shared);

  const auto as_matrices = [&](const Term& term, const Labels& down, const Labels& along) {
    const auto count = [&](const Labels& some) { return checked_numel(op, term.sizes_of(some)); };
    // Batch axes stay separate while the limit on axes allows, since merging an expanded one would
    // copy it.
    const Shape sizes = batch.size() + 2 <= max_ndim ? term.sizes_of(batch) : Shape(count(batch));
    return reshape(term.in_order(joined(batch, down, along)),
                   joined(sizes, count(down), count(along)));
  };
  const Tensor left = as_matrices(a, rows, inner);
  const Tensor right = as_matrices(b, inner, columns);
  const Shape shape = joined(a.sizes_of(batch), a.sizes_of(rows), b.sizes_of(columns));
  return {reshape(inner.empty() ? left * right : matmul(left, right), shape),
          joined(batch, rows, columns)};
}

void check_same_dtype(const char* op, const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype()) {
    fail("{}: dtypes {} and {} differ; convert one with to()", op, a.dtype(), b.dtype());
  }
}

/// The letters of one operand or of the result, and where among them "..." stood.
struct Subscripts {
  std::string letters;
  int64_t ellipsis = -1;

  int64_t count() const { return std::ssize(letters); }
  Labels with_ellipsis_of(int64_t axes) const {
    Labels labels;
    for (const char letter : letters) labels.push_back(letter);
    for (Label label = 0; ellipsis >= 0 && label < axes; ++label) {
      labels.insert(ellipsis, label);
    }
    return labels;
  }
};

Subscripts parse_subscripts(std::string_view text, std::string_view equation) {
  Subscripts subscripts;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if ((c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z')) {
      subscripts.letters.push_back(c);
    } else if (text.substr(i, 3) == "..." && subscripts.ellipsis < 0) {
      subscripts.ellipsis = subscripts.count();
      i += 2;
    } else if (c != ' ') {
      fail("einsum: \"{}\" in \"{}\" may hold only letters and one \"...\"", text, equation);
    }
  }
  return subscripts;
}

std::vector<Term> parse_inputs(std::string_view text, std::string_view equation,
                               TensorList operands) {
  const auto count = static_cast<size_t>(std::count(text.begin(), text.end(), ',')) + 1;
  if (count != operands.size()) {
    fail("einsum: \"{}\" names {} operands, but {} were given", equation, count, operands.size());
  }
  std::vector<Term> terms;
  for (const Tensor& operand : operands) {
    const std::string_view part = text.substr(0, text.find(','));
    text.remove_prefix(std::min(text.size(), part.size() + 1));
    const Subscripts subscripts = parse_subscripts(part, equation);
    const int64_t ellipsis_ndim = operand.ndim() - subscripts.count();
    if (ellipsis_ndim < 0 || (ellipsis_ndim > 0 && subscripts.ellipsis < 0)) {
      fail("einsum: \"{}\" in \"{}\" does not fit operand {}, of shape {}", part, equation,
           terms.size(), shape_of(operand));
    }
    terms.push_back({operand, subscripts.with_ellipsis_of(ellipsis_ndim)});
  }
  return terms;
}

Labels parse_output(std::string_view equation, size_t arrow, const std::vector<Term>& terms) {
  int uses[label_count] = {};
  for (const Term& term : terms) {
    for (const Label label : term.labels) ++uses[label];
  }
  Subscripts output = {.letters = {}, .ellipsis = 0};
  if (arrow == std::string_view::npos) {
    for (Label letter = 'A'; letter <= 'z'; ++letter) {
      if (uses[letter] == 1) output.letters.push_back(static_cast<char>(letter));
    }
  } else {
    output = parse_subscripts(equation.substr(arrow + 2), equation);
  }
  for (const Label letter : output.letters) {
    if (std::exchange(uses[letter], 0) == 0) {
      fail("einsum: '{}' in the result of \"{}\" is repeated or is in no operand",
           static_cast<char>(letter), equation);
    }
  }
  return output.with_ellipsis_of(std::find(uses, uses + max_ndim, 0) - uses);
}

std::string name_of(Label label) {
  return label < 'A' ? "..." : std::string(1, static_cast<char>(label));
}

/// Replaces each pair of axes with one label by their diagonal.
void take_diagonals(Term& term) {
  for (int64_t axis = term.labels.size() - 1; axis > 0; --axis) {
    const Label label = term.labels[axis];
    const int64_t first = term.axis_of(label);
    if (first == axis) continue;
    if (term.tensor.size(first) != term.tensor.size(axis)) {
      fail("einsum: '{}' repeats in one operand with sizes {} and {}", name_of(label),
           term.tensor.size(first), term.tensor.size(axis));
    }
    term.tensor = movedim(diagonal(term.tensor, 0, first, axis), -1, first);
    term.labels.erase(axis);
  }
}

/// Drops each axis of size 1 whose label is longer in another term, which is how it broadcasts.
LabelSizes drop_broadcast_axes(std::vector<Term>& terms) {
  LabelSizes sizes;
  sizes.fill(1);
  for (const Term& term : terms) {
    for (const Label label : term.labels) {
      const int64_t size = term.tensor.size(term.axis_of(label));
      if (size != 1 && sizes[label] != 1 && size != sizes[label]) {
        fail("einsum: '{}' has sizes {} and {}, and neither is 1", name_of(label), sizes[label],
             size);
      }
      if (size != 1) sizes[label] = size;
    }
  }
  for (Term& term : terms) {
    for (int64_t axis = term.labels.size() - 1; axis >= 0; --axis) {
      if (term.tensor.size(axis) == sizes[term.labels[axis]]) continue;
      term.tensor = squeeze(term.tensor, axis);
      term.labels.erase(axis);
    }
  }
  return sizes;
}

/// Whether a product of these terms takes more than one step, and so has intermediate results.
bool has_intermediates(const std::vector<LabelSet>& terms, const LabelSet& output) {
  return terms.size() > 2 || (terms.size() == 2 && ((terms[0] ^ terms[1]) & ~output).any());
}

/// The product of all the terms, summed over the labels that are not in `output`.
Term evaluate(const char* op, std::vector<Term> terms, const LabelSet& output) {
  const LabelSizes sizes = drop_broadcast_axes(terms);
  std::vector<LabelSet> labels;
  labels.reserve(terms.size());
  for (const Term& term : terms) labels.push_back(set_of(term.labels));
  const DType dtype = terms[0].tensor.dtype();
  if (is_half(dtype) && has_intermediates(labels, output)) {
    for (Term& term : terms) term.tensor = to(term.tensor, float32);
  }
  for (const auto& [first, second, kept] : contraction_order(labels, output, sizes)) {
    terms[first] = contract(op, terms[first], std::exchange(terms[second], {}), kept);
  }
  const Term result = summed(terms[0], output);
  return {to(result.tensor, dtype), result.labels};
}

}  // namespace

Tensor einsum(std::string_view equation, TensorList operands) {
  const CalledOp called("einsum");
  const size_t arrow = equation.find("->");
  std::vector<Term> terms = parse_inputs(equation.substr(0, arrow), equation, operands);
  const Labels output = parse_output(equation, arrow, terms);
  // A single operand makes no product.
  const auto target = terms.size() > 1 ? autocast_target("einsum", operands) : std::nullopt;
  const NoAutocast off;
  for (Term& term : terms) {
    term.tensor = autocast_operand(term.tensor, target);
    check_same_dtype("einsum", terms[0].tensor, term.tensor);
    take_diagonals(term);
  }
  return evaluate("einsum", std::move(terms), set_of(output)).in_order(output);
}

Tensor tensordot(const Tensor& a, const Tensor& b, const Dims& dims_a, const Dims& dims_b) {
  const CalledOp called("tensordot");
  if (autocasts()) {
    const auto again = [&](const Tensor& a, const Tensor& b) {
      return tensordot(a, b, dims_a, dims_b);
    };
    return autocast("tensordot", again, a, b);
  }
  check_same_dtype("tensordot", a, b);
  if (dims_a.size() != dims_b.size()) {
    fail("tensordot: the lists of axes {} and {} differ in length", dims_a, dims_b);
  }
  axis_mask("tensordot", dims_a, a.ndim());
  axis_mask("tensordot", dims_b, b.ndim());

  // Every axis gets a label of its own, and then each pair shares one.
  Term left = {a, all_axes(a.ndim())};
  Term right = {b, all_axes(b.ndim())};
  for (Label& label : right.labels) label += max_ndim;
  LabelSet paired;
  for (int64_t i = 0; i < dims_a.size(); ++i) {
    const int64_t a_size = a.size(dims_a[i]);
    const int64_t b_size = b.size(dims_b[i]);
    if (a_size != b_size && a_size != 1 && b_size != 1) {
      fail("tensordot: axis {} of {} does not match axis {} of {}", dims_a[i], shape_of(a),
           dims_b[i], shape_of(b));
    }
    const Label label = wrap_axis("tensordot", dims_a[i], a.ndim());
    right.labels[wrap_axis("tensordot", dims_b[i], b.ndim())] = label;
    paired.set(label);
  }
  return evaluate("tensordot", {left, right}, ~paired).tensor;
}

Tensor tensordot(const Tensor& a, const Tensor& b, int64_t dims) {
  const CalledOp called("tensordot");
  if (dims < 0 || dims > a.ndim() || dims > b.ndim()) {
    fail("tensordot: cannot sum over {} axes of shapes {} and {}", dims, shape_of(a), shape_of(b));
  }
  Dims last = all_axes(dims);
  for (int64_t& axis : last) axis -= dims;
  return tensordot(a, b, last, all_axes(dims));
}

}  // namespace spool
