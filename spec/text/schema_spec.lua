local json = require("lunatensor.util.json")
local lt = require("lunatensor")
local support = require("spec.support.grammars")

local gpt2 = lt.tokenizer("spec/fixtures/tokenizers/gpt2")

local function matches(schema, text)
  return support.matches(gpt2, "schema", schema, text)
end

-- The texts are separated by " | ".
local function check(schema, valid, invalid)
  for expected, texts in pairs({ [true] = valid, [false] = invalid }) do
    for text in (texts .. " | "):gmatch("(.-) | ") do
      assert.equal(expected, matches(schema, text), text)
    end
  end
end

local function refuses(schema, message)
  assert.error_matches(function()
    support.cursor(gpt2, "schema", schema)
  end, message, 1, true)
end

describe("a schema", function()
  it("bounds numbers exactly", function()
    local roll = support.dice(1)
    for _ = 1, 60 do
      local low, span, integers = (roll(2400) - 1200) / 8, 2 + roll(800) / 8, roll(2) == 1
      local open_low, open_high, step = roll(2) == 1, roll(2) == 1, ({ 0.25, 1, 1.5 })[roll(6)]
      local schema = { type = integers and "integer" or "number", multipleOf = span > 4 and step or nil }
      schema[open_low and "exclusiveMinimum" or "minimum"] = low
      schema[open_high and "exclusiveMaximum" or "maximum"] = low + span
      local text = json.encode(schema)
      for _ = 1, 30 do
        local x = ({ low, low + span, 0, 10 * low })[roll(4)] + (roll(17) - 9) / 8
        local valid = (x > low or x == low and not open_low) and (x < low + span or x == low + span and not open_high)
        valid = valid and (not integers or x % 1 == 0) and x % (schema.multipleOf or 0.125) == 0
        assert.equal(valid, matches(text, ("%.10g"):format(x)), text .. " " .. x)
      end
    end
  end)

  it("finds the few multiples of a large divisor among many numbers", function()
    local schema = { type = "integer", multipleOf = 99991, minimum = 1, maximum = 1e9 }
    for seed = 1, 5 do
      local number = tonumber(gpt2:decode(support.walk(support.cursor(gpt2, "schema", schema), 12, support.dice(seed))))
      assert.is_true(number % 99991 == 0 and number >= 1 and number <= 1e9)
    end
  end)

  it("writes no number that would be read as another", function()
    check({ type = "number", exclusiveMaximum = 1 }, "0.99999999999999", "0.99999999999999999 | 1.0 | 01 | 0.")
    check({ type = "number" }, "-1.5e+10 | 0", "1e999 | +1 | .5")
    check({ type = "integer" }, "999999999999999999", "9999999999999999999 | 1.5")
    check({ type = "integer", minimum = 1e20 }, "100000000000000000000", "99999999999999999999")
    check({ type = "number", minimum = 1e-7, maximum = 2e-7 }, "0.00000015", "0.0000003 | 0")
  end)

  it("counts a string's characters, and matches its pattern, after unescaping", function()
    check({ minLength = 2, maxLength = 2 }, [["🗡é" | "\n\"" | "\u001fa"]], [["é" | "abc" | "\n"]])
    check({ pattern = 'a"\\n' }, [["xa\"\ny" | "a\"\u000A"]], [["a\"n" | "a"]])
    check({ pattern = "^(ab)+$", maxLength = 5, minLength = 3 }, '"abab"', '"ab" | "ababab" | "aba"')
    check({ type = "string" }, '""', '"\n" | "\\ud83d" | "\\x"')
  end)

  it("enforces formats", function()
    check(
      { format = "date" },
      '"2024-02-29" | "2000-02-29"',
      '"2023-02-29" | "1900-02-29" | "2023-04-31" | "0000-01-01"'
    )
    check({ format = "date-time" }, '"2024-01-31T23:59:59.5+05:30"', '"2024-01-31T24:00:00Z" | "2024-01-31T10:00:00"')
    check({ format = "duration" }, '"P1Y2M3DT4H" | "PT5S" | "P2W"', '"P" | "PT1D" | "P1Y2W"')
    check({ format = "email" }, '"a.b+c@example.org"', '"a..b@example.org" | "a@-b" | "a"')
    check({ format = "ipv6" }, '"::" | "fe80::1" | "1:2:3:4:5:6:7:8"', '"1::2::3" | "1:2:3:4:5:6:7" | "12345::"')
    check({ format = "uri" }, '"https://example.org:80/a%20b?q=1#f" | "urn:a:b"', '"/path" | "a://b c" | "a:%2"')
  end)

  it("orders properties as its text does, or by `required` and then by name", function()
    check('{"properties": {"b": {}, "a": {}}, "required": ["a", "b"]}', '{"b": 1, "a": 2}', '{"a": 2, "b": 1}')
    local schema =
      { properties = { a = {}, b = {}, c = {}, d = {} }, required = { "d", "b" }, additionalProperties = false }
    check(
      schema,
      '{"d": 1, "b": 1, "a": 1, "c": 1} | {"d": 1, "b": 1}',
      '{"b": 1, "d": 1} | {"d": 1} | {"d": 1, "b": 1, }'
    )
    assert.is_false(json.has_order(schema.properties))
  end)

  it("lets no other key stand for a listed one", function()
    local schema = { properties = { ["a\n"] = { type = "integer" } } }
    check(
      schema,
      [[{"a\n": 1, "a": "x"} | {}]],
      [[{"a\n": "x"} | {"a\u000a": "x"} | {"\u0061\n": "x"} | {"a\n": 1, "a\n": "x"}]]
    )
  end)

  it("counts properties and items", function()
    local some = { properties = { a = {}, b = {}, c = {} }, minProperties = 2, maxProperties = 2 }
    check(some, '{"a": 1, "c": 1} | {"b": 1, "x": 1}', '{"a": 1} | {"a": 1, "b": 1, "c": 1} | {"x": 1, "x": 2}')
    check(support.SCHEMAS.tuple_with_rest, '[] | ["a"] | ["a", true, 1, 2, 3]', '[true] | ["a", true, 1, 2, 3, 4]')
  end)

  it("holds a value to all the schemas that apply to it", function()
    local patterns = { ["^a"] = { minimum = 2 }, ["b$"] = { maximum = 4 } }
    local schema =
      { properties = { ab = { multipleOf = 2 } }, patternProperties = patterns, additionalProperties = false }
    check(schema, '{"ab": 4, "a": 9, "b": 0, "axb": 3}', '{"ab": 3} | {"ab": 6} | {"axb": 5} | {"c": 3}')
    check(
      { enum = { 1, 5, "a", "abc", { 1 }, { 1, 2 } }, minimum = 2, maxLength = 1, maxItems = 1 },
      '5 | "a" | [1]',
      '1 | "abc" | [1, 2]'
    )
    check({ propertyNames = { maxLength = 1 }, properties = { ab = {} } }, '{"a": 1}', '{"ab": 1} | {"cd": 1}')
    check(
      support.SCHEMAS.linked_list,
      '{"head": "a", "tail": {"head": "b", "tail": null}}',
      '{"head": "a", "tail": {}}'
    )
  end)

  it("always ends in JSON, however little room there is", function()
    for seed, name in ipairs(json.keys(support.SCHEMAS)) do
      for _, spare in ipairs({ 0, 2, 12 }) do
        local cursor = support.cursor(gpt2, "schema", support.SCHEMAS[name])
        local text = gpt2:decode(support.walk(cursor, cursor:tokens_needed() + spare, support.dice(seed + spare)))
        assert.is_true(cursor.may_end, name)
        assert.is_not_nil(json.decode(text))
      end
    end
  end)

  it("is refused if a keyword would not be enforced", function()
    refuses(
      { properties = { a = { uniqueItems = true } } },
      "at /properties/a: the keyword 'uniqueItems' cannot be enforced"
    )
    refuses(
      { anyOf = { {}, { maxlength = 3 } } },
      "at /anyOf/1: unknown keyword 'maxlength' (did you mean 'maxLength'?)"
    )
    refuses({ format = "colour" }, "the 'format' 'colour' cannot be enforced")
    refuses({ oneOf = { { type = "integer" }, { minimum = 2 } } }, "'oneOf' cannot be enforced")
    refuses({ minProperties = 2 }, "'minProperties' cannot be enforced")
    refuses({ ["$ref"] = "other.json" }, "'$ref' must point into this schema")
    refuses({ ["$ref"] = "#/$defs/lost" }, "'$ref' leads")
    refuses({ type = "text" }, "'type' must be one of")
    refuses('{"const": [NaN]}', "'const' must be a JSON value")
    refuses('{"enum": [1e999]}', "'enum' must be a list of JSON values")
    refuses({ pattern = "(" }, "the pattern '(', character 2")
    refuses('{"type": }', "line 1: not valid JSON")
  end)

  it("is refused if nothing satisfies it", function()
    refuses({ type = "integer", minimum = 1.2, maximum = 1.8 }, "allows no text")
    refuses({ type = "string", pattern = "^a{5}$", maxLength = 4 }, "allows no text")
    refuses({ type = "object", properties = { next = { ["$ref"] = "#" } }, required = { "next" } }, "allows no text")
  end)

  it("is refused beyond the limits", function()
    local looped, branches = {}, {}
    looped.items = looped
    refuses(looped, "holds itself: recursion is written with $ref")
    refuses({ anyOf = { { ["$ref"] = "#" }, {} } }, "refers to itself")
    refuses({ description = ("x"):rep(2 ^ 20) }, "the limit is 1048576")
    for i = 1, 20 do
      branches[i] = { anyOf = { { type = "null" }, { const = json.null } } }
    end
    refuses({ allOf = branches }, "too complex")
  end)
end)
