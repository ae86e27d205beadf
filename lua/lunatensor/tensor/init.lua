--- Tensors, with all of their ops and methods. Other folders require this before they touch a tensor.

local class = require("lunatensor.tensor.class")

require("lunatensor.tensor.memory")
require("lunatensor.tensor.ops.adamw")
require("lunatensor.tensor.ops.arithmetic")
require("lunatensor.tensor.ops.attention")
require("lunatensor.tensor.ops.collectives")
require("lunatensor.tensor.ops.copy")
require("lunatensor.tensor.ops.create")
require("lunatensor.tensor.ops.cross_entropy")
require("lunatensor.tensor.ops.elementwise")
require("lunatensor.tensor.ops.embedding")
require("lunatensor.tensor.ops.join")
require("lunatensor.tensor.ops.linear")
require("lunatensor.tensor.ops.lines")
require("lunatensor.tensor.ops.matmul")
require("lunatensor.tensor.ops.norm")
require("lunatensor.tensor.ops.pack")
require("lunatensor.tensor.ops.random")
require("lunatensor.tensor.ops.reduce")
require("lunatensor.tensor.ops.rope")
require("lunatensor.tensor.ops.views")
require("lunatensor.tensor.printing")

return class
