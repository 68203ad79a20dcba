#pragma once

#include "enforce/patch/module.h"
#include "enforce/patch/site_request.h"

namespace samerun {

// Adds to the request for a kAccess site what AccessedAddress() needs, if the instruction has a
// plain operand in memory.
void DescribeAccess(const MappedModule& mapping, SiteRequest& request);

}  // namespace samerun
