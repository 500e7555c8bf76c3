#include <spool/ops/linalg/contraction_order.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <tuple>
#include <utility>

namespace spool::detail {
namespace {

/// The best order of n terms takes 3^n steps to find, so more than these are first reduced
/// greedily.
constexpr size_t most_searched = 12;
/// A greedy step looks for its pair among this many terms.
constexpr size_t most_compared = 64;

// Costs, in multiplications.
constexpr double element_cost = 32;
constexpr double planning_step_cost = 500;

/// Sizes are doubles, since those of a bad order can overflow an integer.
class Network {
 public:
  Network(const std::vector<LabelSet>& terms, const LabelSet& output, const LabelSizes& sizes)
      : output_(output), sizes_(sizes) {
    LabelSet all;
    for (const LabelSet& term : terms) all |= term;
    labels_.reserve(all.count());
    for (size_t label = 0; label < label_count; ++label) {
      if (all[label]) labels_.push_back(label);
    }
  }

  const LabelSet& output() const { return output_; }
  const std::vector<size_t>& labels() const { return labels_; }

  double size_of(const LabelSet& set) const {
    double size = 1;
    for (const size_t label : labels_) {
      if (set[label]) size *= static_cast<double>(sizes_[label]);
    }
    return size;
  }
  /// A label that only one side has, and that is not kept, is summed before the product.
  double cost_of(const LabelSet& a, const LabelSet& b, const LabelSet& kept) const {
    return size_of(kept | (a & b)) + element_cost * size_of(kept);
  }

 private:
  const LabelSet& output_;
  const LabelSizes& sizes_;
  std::vector<size_t> labels_;
};

/// The contractions so far, and the terms that they leave.
class Plan {
 public:
  Plan(const Network& network, const std::vector<LabelSet>& terms) : network_(&network) {
    terms_.reserve(terms.size());
    steps_.reserve(terms.size());
    // Reversed, so that the terms that are contracted first are erased at the end.
    for (size_t i = terms.size(); i-- > 0;) terms_.push_back({i, terms[i]});
    for (const LabelSet& term : terms) count(term, 1);
  }

  size_t size() const { return terms_.size(); }
  double cost() const { return cost_; }
  std::vector<Contraction> steps() && { return std::move(steps_); }
  const Network& network() const { return *network_; }
  const LabelSet& labels(size_t i) const { return terms_[size() - 1 - i].labels; }

  /// The labels of the product of two terms: those that the output or a third term has.
  LabelSet kept(size_t i, size_t j) const {
    const LabelSet& a = labels(i);
    const LabelSet& b = labels(j);
    return ((a | b) & network_->output()) | ((a ^ b) & in_two_) | (a & b & in_three_);
  }

  /// The product takes the place of term `i`, and the later term `j` is removed.
  void contract(size_t i, size_t j) {
    const LabelSet result = kept(i, j);
    const auto first = terms_.rbegin() + static_cast<ptrdiff_t>(i);
    const auto second = terms_.rbegin() + static_cast<ptrdiff_t>(j);
    cost_ += network_->cost_of(first->labels, second->labels, result);
    steps_.push_back({first->position, second->position, result});
    count((first->labels | second->labels) & ~result, -1);
    count(first->labels & second->labels, -1);
    first->labels = result;
    terms_.erase(std::next(second).base());
  }

 private:
  struct Term {
    size_t position;
    LabelSet labels;
  };

  void count(const LabelSet& set, int change) {
    for (const size_t label : network_->labels()) {
      if (!set[label]) continue;
      uses_[label] += change;
      in_two_[label] = uses_[label] >= 2;
      in_three_[label] = uses_[label] >= 3;
    }
  }

  const Network* network_;
  std::vector<Term> terms_;
  std::vector<Contraction> steps_;
  double cost_ = 0;
  /// How many terms have each label.
  std::array<int, label_count> uses_ = {};
  LabelSet in_two_;
  LabelSet in_three_;
};

/// Each heuristic gives a poor order on some networks, so both are tried.
enum class Heuristic { least_cost, least_growth };

void contract_greedily(Plan& plan, Heuristic heuristic) {
  const Network& network = plan.network();
  const auto rank = [&](size_t i, size_t j) {
    const LabelSet& a = plan.labels(i);
    const LabelSet& b = plan.labels(j);
    const LabelSet kept = plan.kept(i, j);
    const double growth = network.size_of(kept) - network.size_of(a) - network.size_of(b);
    // An outer product looks cheap, and makes every later step more expensive.
    const bool is_outer = kept == (a | b) && kept != a && kept != b;
    return std::tuple(is_outer, heuristic == Heuristic::least_growth ? growth : 0,
                      network.cost_of(a, b, kept), i, j);
  };
  auto best = rank(0, 1);
  for (size_t j = 2; j < std::min(plan.size(), most_compared); ++j) {
    for (size_t i = 0; i < j; ++i) best = std::min(best, rank(i, j));
  }
  plan.contract(std::get<3>(best), std::get<4>(best));
}

/// The cheapest way to multiply the terms whose bits are set in its index.
struct Subset {
  LabelSet labels;
  double cost = 0;
  /// The part that has the lowest term.
  uint32_t first = 0;
};

std::vector<Subset> search(const Plan& plan) {
  const uint32_t all = (1U << plan.size()) - 1;
  std::vector<LabelSet> inside(all + 1);
  for (uint32_t set = 1; set <= all; ++set) {
    inside[set] = inside[set & (set - 1)] | plan.labels(std::countr_zero(set));
  }
  std::vector<Subset> best(all + 1);
  for (uint32_t set = 1; set <= all; ++set) {
    Subset& subset = best[set];
    subset.labels = inside[set] & (inside[all ^ set] | plan.network().output());
    const uint32_t later = set & (set - 1);
    for (uint32_t second = later; second != 0; second = (second - 1) & later) {
      const Subset& a = best[set ^ second];
      const Subset& b = best[second];
      if (subset.first != 0 && a.cost + b.cost >= subset.cost) continue;
      const double cost =
          a.cost + b.cost + plan.network().cost_of(a.labels, b.labels, subset.labels);
      if (subset.first == 0 || cost < subset.cost) subset = {subset.labels, cost, set ^ second};
    }
  }
  return best;
}

/// `left` has a bit for each term that is still in the plan.
void contract_subset(Plan& plan, const std::vector<Subset>& best, uint32_t set, uint32_t& left) {
  if (std::has_single_bit(set)) return;
  const uint32_t first = best[set].first;
  const uint32_t second = set ^ first;
  contract_subset(plan, best, first, left);
  contract_subset(plan, best, second, left);
  const auto place = [&](uint32_t part) { return std::popcount(left & ((part & left) - 1)); };
  plan.contract(place(first), place(second));
  left &= ~second;
}

/// How many of `count` terms can be searched in no more time than a plan of this `cost` takes to
/// run.
size_t searchable(size_t count, double cost) {
  size_t searched = std::min(count, most_searched);
  while (searched > 2 && planning_step_cost * std::pow(3, searched) > cost) --searched;
  return searched;
}

Plan planned(Plan plan, Heuristic heuristic, size_t searched) {
  while (plan.size() > searched) contract_greedily(plan, heuristic);
  uint32_t left = (1U << plan.size()) - 1;
  contract_subset(plan, search(plan), left, left);
  return plan;
}

}  // namespace

std::vector<Contraction> contraction_order(const std::vector<LabelSet>& terms,
                                           const LabelSet& output, const LabelSizes& sizes) {
  if (terms.size() == 1) return {};
  if (terms.size() == 2) return {{0, 1, output}};
  const Network network(terms, output, sizes);
  Plan best(network, terms);
  while (best.size() > 1) best.contract(0, 1);
  const size_t compared = std::min(terms.size(), most_compared);
  const double greedy_cost =
      planning_step_cost * static_cast<double>(terms.size() * compared * compared);
  for (const Heuristic heuristic : {Heuristic::least_cost, Heuristic::least_growth}) {
    // Planning must not take longer than the time that it might save.
    if (best.cost() <= greedy_cost) break;
    const size_t searched = searchable(terms.size(), best.cost());
    Plan plan = planned(Plan(network, terms), heuristic, searched);
    if (plan.cost() < best.cost()) best = std::move(plan);
    if (searched == terms.size()) break;
  }
  return std::move(best).steps();
}

}  // namespace spool::detail
