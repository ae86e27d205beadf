local core = require("lunatensor.util.core")
local lt = require("lunatensor")

local LONG = ("The bridge is out, so take the forest road. "):rep(46)

local function generate(model)
  model:generate(LONG:sub(1, 1800), { max_new_tokens = 4 })
end

-- Its prompt and its reply each have the whole length.
local function translate(model)
  model:generate(LONG:sub(1, 1800), { max_new_tokens = 500, min_new_tokens = 500 })
end

local CASES = {
  { "HuggingFaceTB/SmolLM2-135M-Instruct", "int8", generate },
  { "distilbert/distilgpt2", "float32", generate },
  { "google-t5/t5-small", "int4", translate },
  {
    "sentence-transformers/all-MiniLM-L6-v2",
    "float32",
    function(model)
      model:embed({ LONG, LONG, "short" })
    end,
  },
  {
    "FacebookAI/roberta-base",
    "int8",
    function(model)
      model:fill_mask(LONG:sub(1, 2000) .. "<mask>")
    end,
  },
}

describe("#hub lt.estimate", function()
  for _, case in ipairs(CASES) do
    it("gives a limit under which " .. case[1] .. " works, and which is not far above its need", function()
      local total = lt.estimate(case[1], { precision = case[2], max_length = 512 }).total
      collectgarbage()
      core.reclaim()
      core.reset_peak()
      local before = lt.memory().used
      lt.set_memory_limit(before + total)
      finally(function()
        lt.set_memory_limit(nil)
      end)
      case[3](lt.load(case[1], { precision = case[2] }))
      local needed = lt.memory().peak - before
      assert(total < 1.5 * needed + 20e6 * lt.info().threads, total .. " for " .. needed)
    end)
  end
end)
