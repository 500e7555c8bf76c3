#pragma once

#include <spool/spool.h>

/// The E that solves Kepler's equation, E - e sin E = M, for each element. The arguments are
/// floating and broadcast, and the eccentricity `e` is at least 0 and less than 1.
spool::Tensor solve_kepler(const spool::Tensor& M, const spool::Tensor& e);
