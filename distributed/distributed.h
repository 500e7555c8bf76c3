#pragma once

// Training on several processes. Link spool::distributed, and start the program with mpirun.

#include <spool/distributed/collectives.h>
#include <spool/distributed/data_loader.h>
#include <spool/distributed/data_parallel.h>
