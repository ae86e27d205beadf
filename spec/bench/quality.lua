-- Real checkpoints on public data, against the figures that are published for them.
-- Usage: lua5.4 spec/bench/quality.lua DATA_FOLDER [stsb|sst2] [PRECISION]
-- The folder holds stsb/stsb-en-test.csv (two sentences and a score) and sst2/dev.tsv (a text, and 0 or 1).
local files = require("lunatensor.util.files")
local lt = require("lunatensor")
local tables = require("lunatensor.util.tables")

local folder, only, precision = arg[1], arg[2], arg[3]

local function column(rows, name)
  return tables.map(rows, function(row)
    return row[name]
  end)
end

-- Equal values share the mean of their ranks.
local function centred_ranks(values)
  local ranks = tables.map(values, function(value)
    local rank = 0
    for _, other in ipairs(values) do
      rank = rank + (other < value and 1 or other == value and 0.5 or 0)
    end
    return rank
  end)
  return lt.tensor({ ranks }) - #values / 2
end

local function cosines(a, b)
  return (a * b):sum(2) / ((a * a):sum(2) * (b * b):sum(2)):sqrt()
end

local function stsb()
  local options = { header = false, columns = { text = 1, pair = 2, score = 3 } }
  local rows = lt.dataset(files.join(folder, "stsb/stsb-en-test.csv"), options)
  local model = lt.load("sentence-transformers/all-MiniLM-L6-v2", { precision = precision })
  local similarities = cosines(model:embed(column(rows, "text")), model:embed(column(rows, "pair"))):totable()
  return cosines(centred_ranks(similarities), centred_ranks(column(rows, "score"))):item(), #rows
end

local function sst2()
  local rows = lt.dataset(files.join(folder, "sst2/dev.tsv"), { header = false, columns = { text = 1, label = 2 } })
  local model = lt.load("distilbert/distilbert-base-uncased-finetuned-sst-2-english", { precision = precision })
  local right = 0
  for i, result in ipairs(model:classify(rows)) do
    if result.label == model.labels[tonumber(rows[i].label) + 1] then right = right + 1 end
  end
  return right / #rows, #rows
end

local CHECKS = {
  stsb = { title = "all-MiniLM-L6-v2, Spearman on STS-B", measure = stsb, published = 0.8203 },
  sst2 = { title = "DistilBERT, accuracy on SST-2", measure = sst2, published = 0.9106 },
}

assert(folder and (not only or CHECKS[only]), "usage: quality.lua DATA_FOLDER [stsb|sst2] [PRECISION]")
for name, check in tables.sorted_pairs(CHECKS) do
  if name == (only or name) then
    local figure, count = check.measure()
    print(("%s (%d rows): %.4f, published %.4f"):format(check.title, count, figure, check.published))
  end
end
