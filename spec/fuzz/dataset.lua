--- Mutates data files, and checks that each gives well-formed rows or an error that names the file.
--- Usage: lua5.4 spec/fuzz/dataset.lua SECONDS SEED

local files = require("lunatensor.util.files")
local json = require("lunatensor.util.json")
local lt = require("lunatensor")
local scratch = require("spec.support.scratch")
local shuffle = require("lunatensor.util.shuffle")

local seconds, seed = tonumber(arg[1]) or 10, math.tointeger(tonumber(arg[2]) or 1)
local draw = shuffle.generator(seed)

local SAMPLES = {
  { "csv", 'Title\n\ntext,label,score\n"a, ""b""\nc",x,2.5\nDé jà,y,1\ne,x,-3e2\n' },
  { "csv", "sep=;\r\n;Text; Label;n\r\n0;caf\xE9;x;1.234,5\r\n1;b;x;\r\n" },
  { "csv", "\xFF\xFE" .. ("text,label\na,x\nb,x\n"):gsub(".", "%0\0") },
  { "tsv", '"it opens\t0\nit closes"\t1\n"whole"\t0\nWhat is this?\t1\n' },
  { "json", '{"data": [{"text": "a", "label": 1, "score": "1,5"},\n{"Text": "\\u00e9", "label": null}, "c"]}' },
  { "json", '[["a", "x"], ["b", "y"]]' },
  { "jsonl", '{"text": "a", "label": "x"}\n\n{"messages": [{"role": "user"}], "text": "b", "label": "y"}\n' },
  { "txt", "\u{FEFF}text\tlabel\rone\tx\r\rtwo 🦙\tx" },
}
local PIECES = { '"', '""', ",", ";", "\t", "|", "\n", "\r", " ", "\0", "\xFF", "\xC3", "\u{FEFF}", "\u{A0}", "%", "." }
for piece in ("text label score 1 1,234 e9 - [ ] { } : null true [] {} \\ud800 \\"):gmatch("[^ ]+") do
  PIECES[#PIECES + 1] = piece
end
local OPTIONS = {
  {},
  { columns = { text = "text", label = "label" } },
  { columns = { text = 1, label = 2 } },
  { columns = { text = "text", score = 3 } },
}
local DELIMITED_OPTIONS =
  { { header = true }, { header = false }, { quotes = false }, { delimiter = ";", decimal = "," } }

local function pick(list)
  return list[draw(#list)]
end

local function mutate(bytes)
  local first = draw(#bytes + 1)
  local last = first - 2 + draw(pick({ 1, 2, 8, 60 }))
  local replacement =
    pick({ "", pick(PIECES), pick(PIECES), string.char(draw(256) - 1), bytes:sub(first, last):rep(draw(5)) })
  return bytes:sub(1, first - 1) .. replacement .. bytes:sub(last + 1)
end

local function check_rows(rows)
  assert(#rows > 0 and tostring(rows))
  for _, row in ipairs(rows) do
    assert(type(row) == "table" and json.encode(row), "a row is not a table of valid text")
  end
end

local folder, finish, runs, read = scratch.folder(), os.time() + seconds, 0, 0
while os.time() < finish do
  local format, bytes = table.unpack(pick(SAMPLES))
  for _ = 1, draw(6) do
    bytes = mutate(bytes)
  end
  local path = files.join(folder, "sample." .. format)
  local options = pick(format:find("json") and OPTIONS or pick({ OPTIONS, DELIMITED_OPTIONS }))
  files.remove(path)
  files.append(path, bytes)
  local ok, result = pcall(lt.dataset, path, options)
  if ok then
    read = read + 1
    ok, result = pcall(check_rows, result)
  else
    ok = result:find(path, 1, true)
  end
  if not ok then error(("%s\n%s with %s: %q"):format(result, format, json.encode(options), bytes)) end
  runs = runs + 1
end
print(("dataset: %d files from seed %d, of which %d were read and the rest refused"):format(runs, seed, read))
