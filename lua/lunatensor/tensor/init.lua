--- Tensors, with all of their ops and methods. Other folders require this before they touch a tensor.

local class = require("lunatensor.tensor.class")

require("lunatensor.tensor.memory")
require("lunatensor.tensor.ops.collectives")
require("lunatensor.tensor.ops.copy")
require("lunatensor.tensor.ops.views")

return class
