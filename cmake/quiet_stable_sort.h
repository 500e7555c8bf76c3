#pragma once

// libstdc++ 12's stable_sort calls a deprecated function, for which clang 19 blames the caller.
// Read before all else, this keeps the warning for spool's own calls.

#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wdeprecated-declarations"
#include <algorithm>
#pragma clang diagnostic pop
