-- The smith sells through a tool, so the game gets an item and a price that it can trust.

local shop = { gold = 50 }

local SALE = {
  type = "object",
  properties = {
    item = { enum = { "sword", "shield", "horseshoe" } },
    price = { type = "integer", minimum = 5, maximum = 40 },
  },
  required = { "item", "price" },
}

shop.TOOLS = { { name = "sell", description = "Sells an item for a price in gold.", parameters = SALE } }

-- As with the greetings, a small model does better what it has seen itself do.
local CALL = { name = "sell", arguments = { item = "horseshoe", price = 6 } }
shop.EARLIER_SALE = {
  { role = "user", content = "I want to buy a horseshoe." },
  { role = "assistant", content = "", tool_calls = { { ["function"] = CALL } } },
  { role = "tool", content = "Sold a horseshoe for 6 gold." },
  { role = "assistant", content = "Here is your horseshoe, friend." },
}

--- A model this small cannot judge when a sale is due, so the game does.
function shop.tool_choice(text)
  return text:lower():find("buy") and { name = "sell" } or "none"
end

--- Carries out a call, and gives the message that tells the smith what came of it.
function shop.sell(call)
  local item, price = call.arguments.item, call.arguments.price
  local is_sold = price <= shop.gold
  if is_sold then shop.gold = shop.gold - price end
  local outcome = is_sold and "Sold a %s for %d gold." or "The buyer cannot pay for a %s at %d gold."
  return { role = "tool", tool_call_id = call.id, content = outcome:format(item, price) }
end

return shop
