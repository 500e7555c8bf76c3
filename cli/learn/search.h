#pragma once

// The choices that are made by cross-validation.

#include <functional>
#include <string>
#include <string_view>

#include "cli/learn/examples.h"
#include "cli/learn/predictor.h"

namespace spool::cli {

/// Starts from ridge regression, tries one change after another, and keeps those that help.
/// `announce` is told what is being tried.
Recipe choose_recipe(const Examples& examples,
                     const std::function<void(std::string_view)>& announce);

/// Whether amounts that take a few values behave as labels: either their order does not explain
/// how they depend on the features, or the features tell them apart almost without fail.
bool behave_as_labels(const Examples& amounts);

/// Such as "linear regression with a ridge penalty of 3, and no network".
std::string describe(const Recipe& recipe, bool classifies);

}  // namespace spool::cli
