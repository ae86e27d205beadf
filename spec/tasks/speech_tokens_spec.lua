local json = require("lunatensor.util.json")
local speech_tokens = require("lunatensor.tasks.speech.tokens")
local tables = require("lunatensor.util.tables")
local tensors = require("spec.support.tensors")

describe("Whisper's prefix", function()
  local START, EN, DE, TRANSCRIBE, TRANSLATE, DETECTED = 11, 12, 13, 14, 15, false
  local STORED = {
    eos_token_id = 10,
    decoder_start_token_id = START,
    lang_to_id = { ["<|en|>"] = EN, ["<|de|>"] = DE },
    task_to_id = { transcribe = TRANSCRIBE, translate = TRANSLATE },
    no_timestamps_token_id = 16,
  }

  local function prefix(stored, language, task)
    local model = { config = { vocab_size = 20 }, generation_config = tables.merge(STORED, json.decode(stored)) }
    return speech_tokens.of(model):prefix(language, task, true)
  end

  it("has the generation config's language and task, unless the call has its own", function()
    local stored = '{"language": "<|de|>", "task": "translate"}'
    assert.same({ START, DE, TRANSLATE }, prefix(stored))
    assert.same({ START, EN, TRANSCRIBE }, prefix(stored, "en", "transcribe"))
    assert.same({ START, DE, TRANSCRIBE }, prefix('{"language": "de"}'))
  end)

  it("follows forced_decoder_ids where no language or task is given", function()
    local stored = '{"forced_decoder_ids": [[1, 13], [2, 15]]}'
    assert.same({ START, DE, TRANSLATE }, prefix(stored))
    assert.same({ START, EN, TRANSCRIBE }, prefix(stored, "en"))
    assert.same({ START, DETECTED, TRANSCRIBE }, prefix('{"forced_decoder_ids": [[1, null], [2, 14]]}'))
  end)

  it("needs the code of a language that the generation config spells out", function()
    tensors.assert_raises(function()
      prefix('{"language": "german"}')
    end, "give the option 'language'")
    assert.same({ START, DE, TRANSCRIBE }, prefix('{"language": "german"}', "de"))
  end)
end)
