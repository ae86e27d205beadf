#!/usr/bin/env lua5.4
local status = require("lunatensor.cli").main(arg)
os.exit(status, true)
