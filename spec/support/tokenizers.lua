--- The small tokenizers of spec/fixtures/tokenizers, and variations of them.

local json = require("lunatensor.util.json")
local tables = require("lunatensor.util.tables")

local tokenizers = { FOLDER = "spec/fixtures/tokenizers/" }

tokenizers.FAMILIES = { "bert", "gpt2", "llama2", "qwen2", "roberta", "t5", "xlm" }

--- A family's tokenizer.json, with components replaced. A `model` only overrides fields.
---@param family string
---@param changes? table
---@return table
function tokenizers.definition(family, changes)
  local base = json.read(tokenizers.FOLDER .. family .. "/tokenizer.json")
  return tables.merge(base, changes, { model = tables.merge(base.model, changes and changes.model) })
end

--- Files by name, as `lt.tokenizer` takes them. Tables are written as JSON.
---@param contents table<string, string|table>
---@return table<string, string>
function tokenizers.files(contents)
  local files = {}
  for name, value in pairs(contents) do
    files[name] = type(value) == "table" and json.encode(value) or value
  end
  return files
end

--- The files of a variation, and any others.
---@param family string
---@param changes? table
---@param others? table<string, string|table>
---@return table<string, string>
function tokenizers.varied(family, changes, others)
  return tokenizers.files(tables.merge({ ["tokenizer.json"] = tokenizers.definition(family, changes) }, others))
end

--- Seeded random texts, with every kind of awkward character.
---@return string[]
function tokenizers.texts()
  return json.read(tokenizers.FOLDER .. "expected.json").texts
end

return tokenizers
