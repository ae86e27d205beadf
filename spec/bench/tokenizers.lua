-- Loading and encoding on one thread, in CPU time, against the `tokenizers` library; then the worst inputs.
-- Each pass over the text is a fresh tokenizer's first, a line at a time.
-- Usage: PYTHON=python lua5.4 spec/bench/tokenizers.lua TEXT_FILE TOKENIZER_JSON...
local files = require("lunatensor.util.files")
local lt = require("lunatensor")
local process = require("spec.support.process")
local tables = require("lunatensor.util.tables")

local ROUNDS = 2
local text_path, paths = arg[1], tables.slice(arg, 2)
assert(#paths > 0, "usage: tokenizers.lua TEXT_FILE TOKENIZER_JSON...")

local lines, megabytes = {}, files.size(text_path) / 1e6
for line in io.lines(text_path, "L") do
  lines[#lines + 1] = line
end

local function timed(work, ...)
  collectgarbage()
  local start = os.clock()
  local result = work(...)
  return os.clock() - start, result
end

local function encode_lines(tokenizer)
  for _, line in ipairs(lines) do
    tokenizer:encode(line)
  end
end

local function ours(path)
  local loading, encoding = math.huge, math.huge
  for _ = 1, 2 * ROUNDS do
    local seconds, tokenizer = timed(lt.tokenizer, path)
    loading, encoding = math.min(loading, seconds), math.min(encoding, (timed(encode_lines, tokenizer)))
    tokenizer:close()
  end
  return loading, encoding
end

local function theirs(path)
  local words = { os.getenv("PYTHON") or "python3", "spec/bench/tokenizers_peer.py", path, text_path, tostring(ROUNDS) }
  local output, ok = process.start(table.concat(tables.map(words, process.quote), " "))()
  assert(ok, output)
  return table.unpack(tables.map({ output:match("(%S+) (%S+) (%S+)%s*$") }, function(number)
    return tonumber(number)
  end))
end

local function longest_step(path)
  local job, longest, finished = lt.job(function()
    return lt.tokenizer(path)
  end), 0, false
  collectgarbage()
  while not finished do
    local start = os.clock()
    finished = job:step(0)
    longest = math.max(longest, os.clock() - start)
  end
  return longest
end

local function name_of(path)
  return select(2, files.split((files.split(path))))
end

print(
  "| tokenizer | load, ms | theirs | longest job step, ms | encode, MB/s | their `encode` | their `encode_batch_fast` |"
)
print("|---|---|---|---|---|---|---|")
for _, path in ipairs(paths) do
  local loading, encoding = ours(path)
  local their_loading, single, batch = theirs(path)
  local row = "| %s | %.0f | %.0f | %.1f | %.1f | %.1f (%.1fx) | %.1f (%.1fx) |"
  local rates = { megabytes / encoding, megabytes / single, single / encoding, megabytes / batch, batch / encoding }
  print(row:format(name_of(path), loading * 1e3, their_loading * 1e3, longest_step(path) * 1e3, table.unpack(rates)))
end

local function one_word(size)
  local letters = table.concat(lines):gsub("[^a-z]", "")
  return letters:rep(math.ceil(size / #letters)):sub(1, size)
end

local WORST = {
  one_word,
  function(size)
    return ("a"):rep(size)
  end,
  function(size)
    return (" "):rep(size)
  end,
}

print("\n| ns a byte, at 1 MB and at 10 MB | one word | one letter | spaces |\n|---|---|---|---|")
for _, path in ipairs(paths) do
  local tokenizer = lt.tokenizer(path)
  local function cost(make, size)
    return timed(tokenizer.encode, tokenizer, make(size)) / size * 1e9
  end
  local cells = tables.map(WORST, function(make)
    return ("%.0f, %.0f"):format(cost(make, 1e6), cost(make, 1e7))
  end)
  print(("| %s | %s |"):format(name_of(path), table.concat(cells, " | ")))
end
