--- `lunatensor serve`.

local arguments = require("lunatensor.cli.arguments")
local check = require("lunatensor.util.check")
local core = require("lunatensor.util.core")
local errors = require("lunatensor.util.errors")
local lt = require("lunatensor")
local tables = require("lunatensor.util.tables")

local serve = { summary = "Answer OpenAI's protocol over HTTP." }

local PORT = check.kind("a port from 0 to 65535", function(port)
  return check.count.accept(port) and port <= 65535
end)

local DEFAULT_PORT, DEFAULT_CACHE_MEGABYTES = 8080, 256

local function named_adapter(word)
  local name, source = word:match("^([^=]+)=(.+)")
  return name and { name = name, source = source }, not name and ("expected NAME=SOURCE, not '%s'"):format(word) or nil
end

function serve.configure(parser)
  parser:argument("model", "A Hub name or a folder: a language model, or an encoder to serve alone.")
  arguments.add_source(parser)
  arguments.add_precision(parser)
  parser:option("--name", "What clients call the model (default: as it is given)."):argname("NAME")
  local adapter =
    parser:option("--adapter", "A LoRA adapter, which clients ask for as the model NAME. May be repeated.")
  adapter:argname("NAME=SOURCE"):count("*"):convert(named_adapter)
  parser:option("--embedding", "A model for /v1/embeddings and /v1/rerank."):argname("MODEL")
  parser:option("--reranker", "A cross-encoder for /v1/rerank."):argname("MODEL")
  parser:option("--host", "The address to listen on", "127.0.0.1"):argname("ADDRESS")
  arguments.add_number(parser, "--port", PORT, "0 is any free one (default: 8080).")
  parser:option("--api-key", "What clients must give (default: $LUNATENSOR_API_KEY, or none)."):argname("KEY")
  arguments.add_number(parser, "-n --max-new-tokens", check.positive_integer, "The longest reply (default: 4096).")
  arguments.add_number(parser, "--parallel", check.positive_integer, "Requests worked on together (default: 16).")
  arguments.add_number(parser, "--queue", check.count, "More requests that may wait (default: 256).")
  arguments.add_number(parser, "--prefix-cache", check.count, "Megabytes to keep of prompts read (default: 256).")
end

local ROLES = { causal_lm = "model", seq2seq_lm = "model", sequence_classification = "reranker" }

--- Clients call a model what the command line did. An adapter's folder would otherwise have the name of its base.
local function load_named(name, options)
  local model = lt.load(name, options)
  model.name = name
  return model
end

local function load_main(given, state)
  local options = { precision = given.precision, prefix_cache = (given.prefix_cache or DEFAULT_CACHE_MEGABYTES) * 1e6 }
  local model = load_named(given.model, tables.merge(arguments.source(given), options, { shard = state }))
  local role = ROLES[model.head] or "embedding"
  if role ~= "model" and (state or given.adapter[1] or given[role]) then
    errors.raise("serve: %s generates no text, so it cannot go with mpiexec, --adapter or --%s", given.model, role)
  end
  model.name = given.name or model.name
  for _, adapter in ipairs(given.adapter) do
    model:load_adapter(adapter.name, adapter.source, { local_files_only = given.offline })
  end
  return model, role
end

local function new_service(given, model, role)
  local options = arguments.pick(given, { "max_new_tokens", "parallel", "queue" })
  options[role], options.api_key = model, given.api_key or core.environment("LUNATENSOR_API_KEY")
  for _, other in ipairs({ "embedding", "reranker" }) do
    if given[other] then
      options[other] = load_named(given[other], { precision = given.precision, local_files_only = given.offline })
    end
  end
  return lt.openai(options)
end

function serve.run(given)
  local groups, ranks = require("lunatensor.tensor.sharding.groups"), require("lunatensor.serve.ranks")
  local terminal, processes = require("lunatensor.terminal"), require("lunatensor.parallel.mpi").launched()
  local state = processes > 1 and lt.state.configure({ backend = "mpi", tensor_parallel = processes }) or nil
  local is_main = not state or state.is_main
  -- A port that is taken should be told before a long download.
  local server = is_main and require("lunatensor.serve.http").listen(given.host, given.port or DEFAULT_PORT)
  local model, role = load_main(given, state)
  if not server then
    terminal.catch_termination()
    return ranks.follow(model, groups.world)
  end
  local service = groups.alone("serve", new_service, given, model, role)
  local leader = state and ranks.leader(model, groups.world)
  service.engine = leader or service.engine
  terminal.catch_termination()
  local host = given.host:find(":") and "[" .. given.host .. "]" or given.host
  io.stderr:write(("Serving %s at http://%s:%d/v1\n"):format(model.name, host, server.port))
  server:run(service, terminal.is_terminating)
  if leader then leader.close() end
end

return serve
