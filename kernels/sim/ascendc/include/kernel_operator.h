// Ascend C for opkiln's simulated cores. A kernel that was written for the device compiles against
// this with the host's compiler: see `opkiln plugin build`, and ascend.md in the manual.
//
// opkiln is independent of Huawei. This header shares only its names with the vendor's.
#pragma once

#include "opkiln_ascendc/copies.h"
#include "opkiln_ascendc/cores.h"
#include "opkiln_ascendc/cube.h"
#include "opkiln_ascendc/entry.h"
#include "opkiln_ascendc/events.h"
#include "opkiln_ascendc/gathers.h"
#include "opkiln_ascendc/language.h"
#include "opkiln_ascendc/layouts.h"
#include "opkiln_ascendc/library.h"
#include "opkiln_ascendc/queues.h"
#include "opkiln_ascendc/scalars.h"
#include "opkiln_ascendc/tensors.h"
#include "opkiln_ascendc/vector.h"
