--- Serving a model that is sharded over processes. The main rank has the clients and the protocol. Before each
--- `advance` it tells the others which turns it has started and cancelled, so that all make the same calls in the same
--- order.

local groups = require("lunatensor.tensor.sharding.groups")
local json = require("lunatensor.util.json")
local tables = require("lunatensor.util.tables")

local ranks = {}

--- What the main rank's service drives in place of the model. `close` lets the other ranks go.
---@param model lt.Model
---@param group lt.Group
---@return { start: function, advance: function, close: function }
function ranks.leader(model, group)
  local leader, orders, started = {}, {}, 0

  function leader.start(_, row, options)
    -- JSON keeps the order of keys, which reaches the prompt. Encoding may pause, so it comes before the turn exists.
    local prompt = json.encode(row)
    local turn = model:start(row, options)
    local number = started + 1
    -- The service's processors only watch, and functions cannot be sent.
    local sent = tables.merge(options, { logits_processor = options.logits_processor and {} })
    started, orders[#orders + 1] = number, { start = number, row = prompt, options = sent }
    local front = {}
    for _, name in ipairs({ "done", "read", "read_thinking", "result" }) do
      front[name] = function()
        return turn[name](turn)
      end
    end
    function front.cancel()
      if not turn:done() then orders[#orders + 1] = { cancel = number } end
      turn:cancel()
    end
    return front
  end

  function leader.advance(_, seconds)
    groups.exchange("serve", group, orders)
    orders = {}
    return model:advance(seconds)
  end

  function leader.close()
    groups.exchange("serve", group, false)
  end

  return leader
end

local function unchanged(_, logits)
  return logits
end

--- The work of each other rank, until the leader closes.
---@param model lt.Model
---@param group lt.Group
function ranks.follow(model, group)
  local turns = {}
  while true do
    local orders = groups.exchange("serve", group, nil)[1]
    if not orders then return end
    for _, order in ipairs(orders) do
      if order.cancel then
        turns[order.cancel]:cancel()
      else
        if order.options.logits_processor then order.options.logits_processor = { unchanged } end
        turns[order.start] =
          model:start(json.decode(order.row, "the prompt", { ordered = true, keep_null = true }), order.options)
      end
    end
    model:advance(0) -- The main rank's clock decides how long this takes.
    for number, turn in pairs(turns) do
      if turn:done() then turns[number] = nil end
    end
  end
end

return ranks
