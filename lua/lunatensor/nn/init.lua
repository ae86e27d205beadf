--- `lt.nn`: modules and the standard layers.

require("lunatensor.tensor")

local layers = require("lunatensor.nn.layers")
local module = require("lunatensor.nn.module")
local parameters = require("lunatensor.nn.parameters")
local tables = require("lunatensor.util.tables")

return tables.merge(layers, { module = module.class, buffer = parameters.buffer })
