local jobs = require("lunatensor.util.jobs")
local json = require("lunatensor.util.json")
local shuffle = require("lunatensor.util.shuffle")
local tables = require("lunatensor.util.tables")
local template = require("lunatensor.text.template")

local CASES = os.getenv("LUNATENSOR_TEMPLATE_CASES") or "spec/fixtures/templates.json"

local function render(source, variables)
  return template.compile(source):render(variables)
end

local function refuses(source, message, variables)
  assert.error_matches(function()
    render(source, variables)
  end, message, 1, true)
end

local function assert_renders(expected, source, variables)
  if not expected.text then return refuses(source, "chat template, line", variables) end
  local text, generated = render(source, variables)
  assert.equal(expected.text, text, source)
  assert.same(
    expected.generated or {},
    tables.map(generated, function(range)
      return { range.first, range.last }
    end)
  )
end

describe("a chat template", function()
  local groups = json.read(CASES, { ordered = true, keep_null = true })

  for _, group in ipairs(groups) do
    it("renders as in transformers: " .. group.name, function()
      for i, source in ipairs(group.sources) do
        for j, variables in ipairs(group.variables) do
          assert_renders(group.results[i][j], source, variables)
        end
      end
    end)
  end

  it("writes a tool from Lua tables in the usual order", function()
    local parameters = { type = "object", properties = {}, required = {} }
    local tool = { type = "function", ["function"] = { name = "f", description = "d", parameters = parameters } }
    assert.equal(
      '{"type": "function", "function": {"name": "f", "description": "d", '
        .. '"parameters": {"type": "object", "properties": {}, "required": []}}}',
      (render("{{ tool | tojson }}", { tool = tool }))
    )
  end)

  it("tells whether it marks generated text", function()
    assert.is_true(template.compile("{% if a %}{% generation %}{% endgeneration %}{% endif %}").marks_generation)
    assert.is_false(template.compile("{{ generation }}").marks_generation)
  end)

  it("gives today's date", function()
    local before, text = os.date("%d %b %Y, %A"), render("{{ strftime_now('%d %b %Y, %A') }}")
    assert.is_true(text == before or text == os.date("%d %b %Y, %A"))
  end)

  it("passes bytes that are not UTF-8 through", function()
    assert.equal("\255A\128", (render("{{ s[:] | trim | upper }}", { s = " \255a\128 " })))
  end)

  it("names the line of what it does not support", function()
    refuses("a\n{% include 'other' %}", "line 2: the tag 'include' is not supported")
    refuses("a\n{# \n #}{{ 1 +\n 2 | wordwrap }}", "line 4: the filter 'wordwrap' is not supported")
    refuses("\n{{ 1 is sameas 1 }}", "line 2: the test 'sameas' is not supported")
    refuses("{{ 'a'.zfill(3) }}", "line 1: cannot call an undefined value (a string has no 'zfill')")
    refuses("{{ '%s' % 1 }}", "cannot apply '%' to a string and a number")
    refuses("{{ 2 ** 64 }}", "integers beyond 2^53 are not supported")
    refuses("{{ 'a' | trim(side=1) }}", "'strip' has no parameter 'side'")
    refuses("{% macro m() %}{% generation %}{% endgeneration %}{% endmacro %}", "'generation' inside a macro")
  end)

  it("names the line of a mistake", function()
    refuses("\n{% if a %}\n\nb", "line 4: the block that opens on line 2 has no 'endif'")
    refuses("\n{{ a\n\n", "line 2: '{{' is never closed")
    refuses("{{ 'a }}", "a string is never closed")
    refuses("{% for a in b %}{% endif %}", "'endif' does not belong here")
    refuses("{% break %}", "'break' is outside a loop")
    refuses("{{ 1 + }}", "expected an expression, not '}}'")
    refuses("\n\n{{ raise_exception('roles must alternate: 100%') }}", "line 3: roles must alternate: 100%")
  end)

  it("reaches nothing of Lua's", function()
    local secret = setmetatable({ a = 1 }, { __index = error, __tostring = error, __len = error })
    local source = "{{ _G }}{{ os }}{{ ''.rep }}{{ ''.__index }}{{ t.b }}{{ t.kind }}{{ t.fields }}{{ [].kind }}{{ t }}"
    assert.equal("{'a': 1}", (render(source, { t = secret })))
    refuses("{{ f() }}", "t.1.f is a function, which a template cannot use", { t = { { f = print } } })
  end)

  it("leaves its variables, and its next rendering, as they were", function()
    local variables = { list = { 1 } }
    local compiled = template.compile("{{ list }}{{ seen }}{% set list = list + [2] %}{% set seen = 1 %}")
    assert.equal(compiled:render(variables), (compiled:render(variables)))
    assert.same({ list = { 1 } }, variables)
  end)

  it("is bounded in work", function()
    local doubled = "{% set n = namespace(a=[], b=[]) %}"
      .. "{% for i in range(60) %}{% set n.a = [n.a, n.a] %}{% set n.b = [n.b, n.b] %}{% endfor %}"
    refuses("{{ range(10 ** 12) }}", "steps")
    refuses("{{ [1] * 10 ** 12 }}", "steps")
    refuses("{% set r = range(10 ** 5) %}{% for a in r %}{% for b in r %}{% break %}{% endfor %}{% endfor %}", "steps")
    refuses("{{ ('a' * 10 ** 6 + 'b') in 'a' * 10 ** 7 }}", "steps")
    refuses("{{ [[1]] | tojson(indent=10 ** 12) }}", "steps")
    refuses(doubled .. "{{ n.a | tojson }}", "steps")
  end)

  it("is bounded in output", function()
    refuses("{{ 'a' * 10 ** 12 }}", "more than 16777216 bytes")
    refuses("{% set s = 'a' * 10 ** 6 %}{% for i in range(99) %}{{ s }}{% endfor %}", "more than 16777216 bytes")
    refuses("{{ ('a' * 10000).replace('a', 'b' * 10000) }}", "more than 16777216 bytes")
    refuses(("a"):rep(2 ^ 20 + 1), "longer than 1048576 bytes")
  end)

  it("is bounded in depth", function()
    for _, opening in ipairs({ "(", "[", "-", "not ", "f(", "1 if 1 else " }) do
      refuses("{{ " .. opening:rep(200) .. "1 }}", "nests more than 100 deep")
    end
    refuses(("{% if 1 %}"):rep(200), "nests more than 100 deep")
    refuses("{{ 1" .. (" + 1"):rep(600) .. " }}", "nests more than 500 deep")
    refuses("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "nests more than 500 deep")
    local cycle = {}
    cycle.next = cycle
    refuses("", "cycle holds itself", { cycle = cycle })
  end)

  it("pauses inside a job", function()
    local compiled, steps = template.compile("{% for i in range(2000) %}a{% endfor %}"), 1
    local job = jobs.new(function()
      return compiled:render()
    end)
    while not job:step(0) do
      steps = steps + 1
    end
    assert.equal(("a"):rep(2000), (job:result()))
    assert.is_true(steps > 10)
  end)

  it("renders or refuses with a line, whatever is spliced into it", function()
    local draw = shuffle.generator(1)
    for _ = 1, tonumber(os.getenv("LUNATENSOR_TEMPLATE_SPLICES")) or 1000 do
      local group = groups[draw(math.min(#groups, 2))]
      local words = {}
      for word in group.sources[draw(#group.sources)]:gmatch("[%w_]*[^%w_]?") do
        words[#words + 1] = word
      end
      words[draw(#words)] = words[draw(#words)]
      local ok, message = pcall(render, table.concat(words), group.variables[1])
      assert(ok or message:find("chat template, line %d+: "), message .. "\n" .. table.concat(words))
    end
  end)
end)
