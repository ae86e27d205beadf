local reply_to = require("spec.support.grammar_fuzzing")

local target = {}

function target.seeds()
  return {
    'root ::= term (("+" | "-") term)*  # a sum\nterm ::= [0-9]{1,3} | "(" root ")"\n',
    'root ::= a? b+ .\na ::= "\\x41\\u00e9\\U0001F5E1\\n" | \nb ::= [^\\]a-z] a{2,} | "x" b "y"',
    'root ::= "a" root "a" | "a" root "b" | ""',
  }
end

function target.run(input)
  reply_to("grammar", input)
end

return target
