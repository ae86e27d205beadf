-- The models, and what each path answers.

local lt = require("lunatensor")

local ARTICLES = {
  "To reset your password, follow the link on the sign-in page.",
  "Refunds reach your card within five working days.",
  "You can change the delivery address until the parcel has left.",
  "Two-factor authentication is under Settings, then Security.",
  "We ship to most countries in Europe and North America.",
  "To close your account for good, write to support.",
  "Invoices for past orders can be downloaded as PDF files.",
  "A damaged item is replaced for free: send us a photo.",
}

-- A request holds up lighttpd's event loop, so its length is bounded. So is the memory.
local MAX_LENGTH = 128
lt.set_memory_limit(512 * 2 ^ 20)

local function load(variable)
  local model = lt.load(os.getenv(variable), { precision = "int8" })
  model.tensorizer = model.tensorizer:with({ split_special_tokens = true }) -- "[SEP]" in a request is only text.
  return model
end

local classifier, embedder = load("EDGE_CLASSIFIER"), load("EDGE_EMBEDDER")

local function embed(texts)
  return embedder:embed(texts, { max_length = MAX_LENGTH, normalize = true })
end

local index = embed(ARTICLES)

local service = {}

function service.classify(text)
  local best = classifier:classify(text, { max_length = MAX_LENGTH })
  return { text = text, label = best.label, score = best.score }
end

function service.search(text)
  local scores, places = embed(text):linear(index):topk(3)
  local results = {}
  for i, place in ipairs(places:totable()) do
    results[i] = { article = ARTICLES[place + 1], score = scores:select(1, i):item() }
  end
  return { text = text, results = results }
end

return service
