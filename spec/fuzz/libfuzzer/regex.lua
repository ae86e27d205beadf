local reply_to = require("spec.support.grammar_fuzzing")

local target = {}

function target.seeds()
  return {
    [[^(?:\d{2,4}|[^a-f\s]+?)\.(?<name>x*|é){3}$]],
    [[\p{Lu}\P{N}?[\w\-\x41-\u005a]{,3}\ud83d\ude00\u{1F5E1}\cJ]],
    "(a|b)*a(a|b){6}|(^c|d$)|()",
  }
end

function target.run(input)
  reply_to("regex", input)
end

return target
