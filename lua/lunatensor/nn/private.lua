--- A table on each module for the library's own data, which no walk over its fields sees.

return require("lunatensor.nn.fields").private
