--- `lunatensor train`.

local arguments = require("lunatensor.cli.arguments")
local check = require("lunatensor.util.check")
local compat = require("lunatensor.util.compat")
local errors = require("lunatensor.util.errors")
local files = require("lunatensor.util.files")
local lt = require("lunatensor")
local streams = require("lunatensor.cli.streams")
local tables = require("lunatensor.util.tables")
local training_labels = require("lunatensor.cli.training_labels")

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

-- The library's messages name its options. Here they must name the flags.
local FLAG_FORMS = {
  { "header = true or header = false", "--header or --no-header" },
  { "quotes = false", "--no-quotes" },
  { 'decimal = "%." or decimal = ","', "--decimal . or --decimal ," },
  { "columns = { text = (%d), label = (%d) }", "--column text=%1 --column label=%2" },
  { "the option 'columns'", "--column" },
  { "the option '(format)'", "--%1" },
  { "the option '(encoding)'", "--%1" },
  { "the option '(delimiter)'", "--%1" },
  { "{ resume = true }, or set overwrite_output_dir", "--resume, or --overwrite-output-dir" },
  { "with overwrite_output_dir", "with --overwrite-output-dir" },
  { "within max_length", "within --max-length" },
  { "the learning_rate", "--learning-rate" },
}

local function add_file_flags(parser)
  parser
    :option("--format", "By default from the file's name.")
    :choices({ "csv", "tsv", "json", "jsonl", "conll", "text" })
  parser:option("--encoding", "Such as Windows-1251."):argname("NAME")
  parser:option("--delimiter", "A punctuation mark, or 'tab'."):argname("MARK")
  parser:mutex(
    parser:flag("--header", "The file has a row of column names."),
    parser:flag("--no-header", "It has none.")
  )
  parser:flag("--no-quotes", "A quote is a character like any other.")
  parser:option("--decimal", "The decimal mark of its numbers, . or ,"):argname("MARK")
end

function train.configure(parser)
  arguments.add_model(parser)
  parser:argument("data", "A CSV, TSV, JSON Lines, JSON, CoNLL or text file.")
  parser:option("-o --output", "The folder for the result. Checkpoints go in its run/."):argname("FOLDER"):count(1)
  parser
    :option("--column", "Such as text=utterance or label=2. May be repeated.")
    :argname("FIELD=COLUMN")
    :count("*")
    :convert(column)
  add_file_flags(parser)
  parser:option("--labels", "By default scores if they are numbers with fractions."):choices({ "classes", "scores" })
  arguments.add_number(parser, "--max-length", check.positive_integer, "Cut rows at that many tokens.")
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
  parser:mutex(
    parser:flag("--resume", "Go on from the newest checkpoint."),
    parser:flag("--overwrite-output-dir", "Remove an earlier run's checkpoints.")
  )
  parser:option("--report-to", "Also write the log as event files, in run/runs."):choices({ "tensorboard" })
  arguments.add_json(parser)
end

local function read_rows(given, path)
  local columns = {}
  for _, each in ipairs(given.column) do
    columns[each.field] = each.name
  end
  local options = arguments.pick(given, { "format", "encoding", "delimiter", "header", "decimal" })
  if given.no_header then options.header = false end
  if given.no_quotes then options.quotes = false end
  if given.delimiter == "tab" then options.delimiter = "\t" end
  return lt.dataset(path, tables.merge(options, { columns = next(columns) and columns }))
end

--- The head that the rows ask for, if any, and the field of a classifier's labels.
local function choose_head(given, row)
  local by_word = training_labels.word_field(row)
  local asks = row.paragraphs or row.answers and (row.context or row.pair)
  local head = given.head
    or by_word and "token_classification"
    or row.label ~= nil and "sequence_classification"
    or asks and "question_answering"
    or nil
  return head, head == "token_classification" and (by_word or "labels") or head == "sequence_classification" and "label"
end

--- The model, and the data sets with labels that fit it.
local function prepare(given)
  local sets = { read_rows(given, given.data), given.eval and read_rows(given, given.eval) }
  local head, field = choose_head(given, sets[1][1])
  local labels, convert
  if field then
    if sets[1][1][field] == nil then errors.raise("the rows have no %s: name its column with --column", field) end
    labels, convert = training_labels.choose(sets[1], field, given.labels)
    sets = tables.map(sets, convert)
  elseif given.labels then
    errors.raise("--labels is for a classifier's rows, and these have no label")
  end
  local model = arguments.load(given, { head = head, labels = labels })
  if given.max_length then model.tensorizer = model.tensorizer:with({ max_length = given.max_length }) end
  if given.lora then model:add_adapter("default", { rank = given.lora }) end
  return model, sets[1], sets[2]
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

local function run(given)
  if given.lora and given.adapter then
    errors.raise("give --lora for a new adapter or --adapter for an old one, not both")
  end
  local options = arguments.pick(
    given,
    tables.map(NUMBERS, function(option)
      return option[1]
    end)
  )
  options.seed, options.output_dir = options.seed or 42, files.join(given.output, "run")
  options.overwrite_output_dir, options.report_to = given.overwrite_output_dir, given.report_to
  lt.seed(options.seed)
  options.model, options.train, options.eval = prepare(given)
  if given.eval_fraction then
    options.train, options.eval = options.train:split(1 - given.eval_fraction, { seed = options.seed })
  end
  local trainer = lt.trainer(options)
  local progress = trainer:train({ resume = given.resume })
  if given.lora or given.adapter then
    options.model:save_adapter("default", given.output)
  else
    options.model:save(given.output)
  end
  local result = { output = given.output, steps = progress.global_step, truncated_rows = progress.truncated_rows }
  for _, entry in ipairs(progress.log_history) do
    result.train_loss = entry.loss or result.train_loss
  end
  result = tables.merge(options.eval and trainer:evaluate(), result)
  streams.report(given, result, summary(result))
end

function train.run(given)
  local ok, message = pcall(run, given)
  for _, form in ipairs(not ok and type(message) == "string" and FLAG_FORMS or {}) do
    message = tostring(message):gsub(form[1], form[2])
  end
  if not ok then error(message, 0) end
end

return train
