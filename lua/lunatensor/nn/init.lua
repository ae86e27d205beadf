--- `lt.nn`: modules and the standard layers.

require("lunatensor.tensor")

local attention = require("lunatensor.nn.attention")
local convolution = require("lunatensor.nn.convolution")
local initializers = require("lunatensor.nn.initializers")
local layers = require("lunatensor.nn.layers")
local module = require("lunatensor.nn.module")
local normalization = require("lunatensor.nn.normalization")
local parameters = require("lunatensor.nn.parameters")
local recurrent = require("lunatensor.nn.recurrent")
local tables = require("lunatensor.util.tables")

return tables.merge(
  layers,
  attention,
  convolution,
  normalization,
  recurrent,
  { module = module.class, buffer = parameters.buffer, init = initializers.public }
)
