-- What quantizing costs a real model. The bounds are a little above what was measured, for other processors' rounding.

local divergence = require("lunatensor.loading.divergence")
local lt = require("lunatensor")

local SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"

local TEXT = [[
The town library opens at nine, and by ten the reading room is usually full. Students take the tables by the window,
where the light is best, and older people sit near the radiators with the newspapers. The building was a corn exchange
until 1924, when the council bought it for four hundred pounds, and the iron hooks on which the sacks were weighed can
still be seen in the ceiling. Last winter the roof began to leak, and about two thousand books had to be moved to the
basement of the school across the road. The repairs are expected to take six months.

A river carries more mud after heavy rain because the water moves faster and can lift larger grains from its bed. When
it reaches the sea it slows down, and the mud settles. Over thousands of years this builds a delta, which is flat,
fertile and easily flooded. Many of the world's largest cities stand on such land, and they are slowly sinking, partly
because the ground is soft and partly because so much water is pumped from beneath them.

"Did you lock the back door?" Anna asked as they turned out of the drive.
"I think so," said her brother. "I remember picking up the key, and I remember putting it down again."
She stopped the car. They looked at each other for a moment, and then he sighed, got out, and walked back to the house.

To change a bicycle tyre, first let out the rest of the air. Push one side of the tyre over the rim with a lever, pull
out the tube, and run your fingers carefully round the inside to find whatever caused the puncture. Put a little air in
the new tube before you fit it, so that it keeps its shape and is not pinched.
]]

describe("SmolLM2 #hub", function()
  local original, exact

  lazy_setup(function()
    original = lt.load(SMOL)
    exact = original:perplexity(TEXT)
  end)

  lazy_teardown(function()
    return original and original:close()
  end)

  for _, case in ipairs({
    { precision = "int8", rise = 0.02, divergence = 0.005 },
    { precision = "int4", rise = 0.15, divergence = 0.115 },
  }) do
    it("keeps its perplexity and its predictions in " .. case.precision, function()
      local model = lt.load(SMOL, { precision = case.precision })
      assert.near(0, model:perplexity(TEXT) / exact - 1, case.rise)
      assert.near(0, divergence.measure(original, model, TEXT).value, case.divergence)
      model:close()
    end)
  end
end)
