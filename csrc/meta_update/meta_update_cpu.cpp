// One pass, a vector at a time, with a fixed share of the weights for each thread.
#include "common/elementwise_cpu.h"

#include "meta_update/rules.h"
