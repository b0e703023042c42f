// One pass, a weight a thread.
#include "common/elementwise_cuda.h"

#include "meta_update/rules.h"
