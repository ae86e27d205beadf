-- whisper-tiny on espeak-ng's speech, against what spec/oracle/speech.py recorded from transformers.

local json = require("lunatensor.util.json")
local lt = require("lunatensor")
local process = require("spec.support.process")
local scratch = require("spec.support.scratch")
local tensors = require("spec.support.tensors")

describe("openai/whisper-tiny #hub", function()
  local CASES, model = json.read("spec/fixtures/tasks/speech.json").cases, nil

  local function speak(case)
    local path = scratch.folder() .. "/speech.wav"
    local command = ("espeak-ng -v %s -s 130 -w %s %s"):format(
      case.voice,
      process.quote(path),
      process.quote(case.text)
    )
    assert(select(2, process.start(command)()), "espeak-ng failed")
    return path
  end

  lazy_setup(function()
    model = lt.load("openai/whisper-tiny")
  end)
  lazy_teardown(function()
    model:close()
  end)

  for _, case in ipairs(CASES) do
    it("hears what transformers hears in " .. case.title, function()
      local heard = model:transcribe(speak(case), case.options)
      assert.equal(case.expected.text, heard.text)
      assert.equal(case.voice:sub(1, 2), heard.language)
      if case.expected.chunks then tensors.assert_close(heard.chunks, case.expected.chunks, 1e-4) end
    end)
  end

  it("hears the same words in int8, from the command", function()
    local command = process.BUILD .. "/bin/lunatensor transcribe openai/whisper-tiny --precision int8 "
    assert.equal(CASES[1].expected.text:sub(2) .. "\n", (process.start(command .. process.quote(speak(CASES[1])))()))
  end)
end)
