local reference = require("lunatensor.cli.reference")
local tables = require("lunatensor.util.tables")

local function functions()
  local found = {}
  for number, section in ipairs(reference.sections()) do
    tables.extend(found, tables.slice(section.entries, number == 1 and 1 or 2))
  end
  return found
end

local function rows_by_name(entry)
  local rows = {}
  for _, row in ipairs(entry.rows) do
    rows[(row.name:gsub("%?", ""))] = row
  end
  return rows
end

describe("the help of every public function", function()
  local entries = functions()

  local function forbid(find)
    local found = {}
    for _, entry in ipairs(entries) do
      local what = find(entry)
      found[#found + 1] = what and entry.name .. ": " .. what or nil
    end
    assert.equal("", table.concat(found, "\n"))
  end

  it("has a sentence", function()
    assert.is_true(#entries > 200)
    forbid(function(entry)
      return not entry.text:find("%a.*%.") and "no sentence"
    end)
  end)

  it("has each argument", function()
    forbid(function(entry)
      local given = 0
      for name in pairs(rows_by_name(entry)) do
        given = given + (name:find("^[^.]+%.%a") and 0 or 1)
      end
      local list = (entry.code or ""):match("function[^(]*%((.-)%)") or ""
      local taken = select(2, list:gsub("[^, ]+", "")) - (list:find("^self%f[^%w_]") and 1 or 0) - (entry.skipped or 0)
      return given < taken and ("%d of %d arguments"):format(given, taken)
    end)
  end)

  it("has its options", function()
    forbid(function(entry)
      local options = rows_by_name(entry).options
      local spelt_out = options and options.type:find("^{")
      for name in pairs(rows_by_name(entry)) do
        spelt_out = spelt_out or name:find("^options%.")
      end
      return options and not spelt_out and "its options are only " .. options.type
    end)
  end)

  it("has all the options that the larger calls take", function()
    local schemas = {
      ["lt.trainer"] = require("lunatensor.train.options").SCHEMA,
      ["lt.load"] = require("lunatensor.loading.load").OPTIONS,
    }
    forbid(function(entry)
      local rows, missing = rows_by_name(entry), {}
      for name in tables.sorted_pairs(schemas[entry.name] or {}) do
        missing[#missing + 1] = not rows["options." .. name] and name or nil
      end
      return missing[1] and table.concat(missing, " ")
    end)
  end)
end)
