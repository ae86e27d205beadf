--- The arguments that several subcommands take.

local check = require("lunatensor.util.check")
local data_text = require("lunatensor.data.readers.text")
local lt = require("lunatensor")
local tables = require("lunatensor.util.tables")

local arguments = {}

--- An argparse converter that takes a number of that kind.
---@param kind lt.Kind
---@return fun(word: string): number?, string?
function arguments.number(kind)
  return function(word)
    local number = kind.accept(tonumber(word))
    return number, not number and ("expected %s, not '%s'"):format(kind.expected, word) or nil
  end
end

--- Adds `--long-name N`, whose value is then under `long_name`.
---@param parser table
---@param name string
---@param kind lt.Kind
---@param help string
function arguments.add_number(parser, name, kind, help)
  parser:option(name, help):argname("N"):convert(arguments.number(kind))
end

---@param parser table
function arguments.add_json(parser)
  parser:flag("--json", "Print JSON, one value a line.")
end

---@param parser table
function arguments.add_source(parser)
  parser:option("--revision", "A branch, tag or commit on the Hub."):argname("NAME")
  parser:option("--subfolder", "Where the model is inside its repository."):argname("PATH")
  parser:flag("--offline", "Use only the cache.")
end

---@param parser table
function arguments.add_precision(parser)
  parser
    :option("--precision", "Of the weights (default: float32, or a packed model's own).")
    :choices({ "float32", "bfloat16", "int8", "int4" })
  arguments.add_number(parser, "--threads", check.positive_integer, "How many (default: one a core).")
end

---@param parser table
function arguments.add_model(parser)
  parser:argument("model", "A Hub name, a folder or a GGUF file.")
  arguments.add_source(parser)
  arguments.add_precision(parser)
  parser:option("--adapter", "A LoRA adapter to use: a Hub name or a folder."):argname("NAME")
end

---@param parser table
function arguments.add_model_and_texts(parser)
  arguments.add_model(parser)
  parser:argument("text", "By default, each line of standard input."):args("*")
  arguments.add_number(parser, "--max-length", check.positive_integer, "Cut texts at that many tokens.")
  arguments.add_json(parser)
end

--- Those of the parsed arguments that have these names, as options for the library.
---@param given table
---@param names string[]
---@return table
function arguments.pick(given, names)
  local options = {}
  for _, name in ipairs(names) do
    options[name] = given[name]
  end
  return options
end

---@param given table
---@return lt.SourceOptions
function arguments.source(given)
  return { revision = given.revision, subfolder = given.subfolder, local_files_only = given.offline }
end

--- Loads the model that `add_model`'s arguments name.
---@param given table
---@param options? lt.ModelOptions
---@return lt.Model
function arguments.load(given, options)
  local chosen = arguments.pick(given, { "precision", "adapter" })
  return lt.load(given.model, tables.merge(arguments.source(given), chosen, options))
end

---@param parser table
function arguments.add_generation(parser)
  arguments.add_number(parser, "-n --max-new-tokens", check.positive_integer, "The longest reply.")
  arguments.add_number(parser, "-t --temperature", check.non_negative, "0 is greedy.")
  arguments.add_number(parser, "--top-k", check.count, "Sample among that many tokens.")
  arguments.add_number(parser, "--top-p", check.fraction, "Sample among that much of the probability.")
  arguments.add_number(parser, "--repetition-penalty", check.positive, "Above 1, repeats are less likely.")
  arguments.add_number(parser, "--num-beams", check.positive_integer, "Search with that many beams.")
  arguments.add_number(parser, "--seed", check.integer, "For sampling (default: a new one each time).")
  parser:option("--stop", "End at this text. May be repeated."):argname("TEXT"):count("*")
  parser:option("--choice", "Reply with exactly one of these. Repeat it."):argname("TEXT"):count("*")
  parser:option("--schema", "Reply with JSON that is valid under the schema in this file."):argname("FILE")
  parser:option("--grammar", "Follow the grammar, in GBNF, in this file."):argname("FILE")
  parser:option("--regex", "Match this regular expression."):argname("TEXT")
end

local GENERATION = { "max_new_tokens", "temperature", "top_k", "top_p", "repetition_penalty", "num_beams" }

--- Seeds the library's random numbers, and gives the options that `add_generation`'s arguments ask for.
---@param given table
---@return lt.TurnOptions
function arguments.begin_generation(given)
  lt.seed(given.seed or math.random(2 ^ 31 - 1))
  local lists = { stop_strings = given.stop[1] and given.stop, choices = given.choice[1] and given.choice }
  local texts = { regex = given.regex }
  texts.schema = given.schema and data_text.read(given.schema)
  texts.grammar = given.grammar and data_text.read(given.grammar)
  return tables.merge(arguments.pick(given, GENERATION), lists, texts)
end

return arguments
