--- `lunatensor train`.

local arguments = require("lunatensor.cli.arguments")
local check = require("lunatensor.util.check")
local compat = require("lunatensor.util.compat")
local errors = require("lunatensor.util.errors")
local files = require("lunatensor.util.files")
local lt = require("lunatensor")
local streams = require("lunatensor.cli.streams")
local tables = require("lunatensor.util.tables")

local train = { summary = "Fine-tune a model on a data file, and save it." }

-- The trainer's options that are flags of the same name.
local NUMBERS = {
  { "epochs", check.positive, "Passes over the data (default: 3)." },
  { "max_steps", check.positive_integer, "Updates, in place of epochs." },
  { "batch_size", check.positive_integer, "Rows in a batch (default: 8)." },
  { "gradient_accumulation_steps", check.positive_integer, "Batches in an update (default: 1)." },
  { "learning_rate", check.non_negative, "At its peak (default: 5e-5)." },
  { "warmup_steps", check.count, "Updates before the peak (default: 0)." },
  { "weight_decay", check.non_negative, "AdamW's (default: 0)." },
  { "block_size", check.positive_integer, "Join texts, and cut them into blocks of that many tokens." },
  { "save_steps", check.positive_integer, "Updates between checkpoints (default: 500)." },
  { "logging_steps", check.positive_integer, "Updates between entries of the log (default: 500)." },
  { "seed", check.integer, "For new weights, the split and the order (default: 42)." },
}

local function column(word)
  local field, name = word:match("^([^=]+)=(.+)$")
  if not field then return nil, ("expected FIELD=COLUMN, not '%s'"):format(word) end
  return { field = field, name = name:find("^[0-9]+$") and tonumber(name) or name }
end

function train.configure(parser)
  arguments.add_model(parser)
  parser:argument("data", "A CSV, TSV, JSON Lines, JSON or text file.")
  parser:option("-o --output", "The folder for the result. Checkpoints go in its run/."):argname("FOLDER"):count(1)
  parser
    :option("--column", "Such as text=utterance or label=2. May be repeated.")
    :argname("FIELD=COLUMN")
    :count("*")
    :convert(column)
  parser:option("--head", "By default a classifier if rows have labels, and otherwise the model's own."):argname("NAME")
  parser:mutex(
    parser:option("--eval", "A file to evaluate on at the end."):argname("FILE"),
    parser
      :option("--eval-fraction", "Or that share of the data.")
      :argname("N")
      :convert(arguments.number(check.fraction))
  )
  arguments.add_number(parser, "--lora", check.positive_integer, "Train and save only a new adapter of that rank.")
  for _, option in ipairs(NUMBERS) do
    arguments.add_number(parser, "--" .. option[1]:gsub("_", "-"), option[2], option[3])
  end
  parser:flag("--resume", "Go on from the newest checkpoint.")
  arguments.add_json(parser)
end

local function read_rows(given, path)
  local columns = {}
  for _, each in ipairs(given.column) do
    columns[each.field] = each.name
  end
  return lt.dataset(path, { columns = next(columns) and columns })
end

local function load_for(given, rows)
  local by_word = rows[1].words and rows[1].labels and "token_classification"
  local head = given.head or by_word or rows[1].label ~= nil and "sequence_classification" or nil
  local classifies = head == "sequence_classification" or head == "token_classification"
  local model = arguments.load(given, { head = head, labels = classifies and rows:labels() or nil })
  if given.lora then model:add_adapter("default", { rank = given.lora }) end
  return model
end

local function summary(result)
  local parts = {}
  for name, value in tables.sorted_pairs(result) do
    local text = compat.number_kind(value) == "float" and ("%.4g"):format(value)
      or type(value) ~= "table" and tostring(value)
    parts[#parts + 1] = text and name .. ": " .. text or nil
  end
  return table.concat(parts, "\n")
end

function train.run(given)
  if given.lora and given.adapter then
    errors.raise("give --lora for a new adapter or --adapter for an old one, not both")
  end
  local options = arguments.pick(
    given,
    tables.map(NUMBERS, function(option)
      return option[1]
    end)
  )
  local rows = read_rows(given, given.data)
  options.seed, options.output_dir = options.seed or 42, files.join(given.output, "run")
  options.train, options.eval = rows, given.eval and read_rows(given, given.eval)
  if given.eval_fraction then
    options.train, options.eval = rows:split(1 - given.eval_fraction, { seed = options.seed })
  end
  lt.seed(options.seed)
  options.model = load_for(given, rows)
  local trainer = lt.trainer(options)
  local progress = trainer:train({ resume = given.resume })
  if given.lora or given.adapter then
    options.model:save_adapter("default", given.output)
  else
    options.model:save(given.output)
  end
  local result = { output = given.output, steps = progress.global_step, truncated_rows = progress.truncated_rows }
  result = tables.merge(options.eval and trainer:evaluate(), result)
  streams.report(given, result, summary(result))
end

return train
