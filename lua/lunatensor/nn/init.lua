--- `lt.nn`: modules and the standard layers.

require("lunatensor.tensor")

local convolution = require("lunatensor.nn.convolution")
local initializers = require("lunatensor.nn.initializers")
local layers = require("lunatensor.nn.layers")
local module = require("lunatensor.nn.module")
local parameters = require("lunatensor.nn.parameters")
local tables = require("lunatensor.util.tables")

return tables.merge(
  layers,
  convolution,
  { module = module.class, buffer = parameters.buffer, init = initializers.public }
)
