#include <spool/distributed/distributed.h>
#include <spool/ops/creation.h>

int main() { return spool::distributed::all_reduce(spool::ones({1})).item<int>() == 2 ? 0 : 1; }
