--- The values of `format`, as regular expressions. Each takes only valid texts, though not every rare one.

local LEAP_YEAR = [[(\d\d(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00)]]
local YEAR = [[([1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])]]
local DAY = [[((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)]]
local DATE = "(" .. YEAR .. "-" .. DAY .. "|" .. LEAP_YEAR .. "-02-29)"
local CLOCK = [[([01]\d|2[0-3]):[0-5]\d]]
local TIME = CLOCK .. ":[0-5]\\d(\\.\\d{1,9})?([Zz]|[+-]" .. CLOCK .. ")"

local DURATION_TIME = "T(#H(#M(#S)?)?|#M(#S)?|#S)"
local DURATION = ("P((#Y(#M(#D)?)?|#M(#D)?|#D)(%s)?|%s|#W)"):format(DURATION_TIME, DURATION_TIME):gsub("#", [[\d{1,9}]])

-- A full label and six shorter ones stay within the 253 characters of a host's name.
local LABEL = "[A-Za-z0-9]([A-Za-z0-9-]{0,%d}[A-Za-z0-9])?"
local HOST = LABEL:format(61) .. "(\\." .. LABEL:format(28) .. "){0,6}"
local MAILBOX = "[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+"

local OCTET = [[(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)]]
local HEX = "[0-9A-Fa-f]"

-- Eight groups, or at most seven around a "::".
local function ipv6()
  local group = HEX .. "{1,4}"
  local forms = { ("%s(:%s){7}"):format(group, group) }
  for before = 0, 7 do
    local left = before > 0 and ("%s(:%s){%d}"):format(group, group, before - 1) or ""
    local right = before < 7 and ("(%s(:%s){0,%d})?"):format(group, group, 6 - before) or ""
    forms[#forms + 1] = left .. "::" .. right
  end
  return table.concat(forms, "|")
end

local function uri_text(others)
  return "([A-Za-z0-9._~!$&'()*+,;=" .. others .. "-]|%" .. HEX .. "{2})"
end

local SEGMENTS = "(/" .. uri_text(":@") .. "*)*"
local AUTHORITY = "(" .. uri_text(":") .. "*@)?" .. uri_text("") .. [[*(:\d*)?]]
local PATH = "(//" .. AUTHORITY .. SEGMENTS .. "|/?(" .. uri_text(":@") .. "+" .. SEGMENTS .. ")?)"

return {
  date = DATE,
  time = TIME,
  ["date-time"] = DATE .. "[Tt]" .. TIME,
  duration = DURATION,
  email = MAILBOX .. "(\\." .. MAILBOX .. ")*@" .. HOST,
  hostname = HOST,
  ipv4 = OCTET .. "(\\." .. OCTET .. "){3}",
  ipv6 = ipv6(),
  uuid = HEX .. "{8}(-" .. HEX .. "{4}){3}-" .. HEX .. "{12}",
  uri = "[A-Za-z][A-Za-z0-9+.-]*:" .. PATH .. "(\\?" .. uri_text(":@/?") .. "*)?(#" .. uri_text(":@/?") .. "*)?",
}
