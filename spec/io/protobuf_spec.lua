local protobuf = require("lunatensor.io.protobuf")
local raises = require("spec.support.tensors").assert_raises

describe("protocol buffers", function()
  it("are the bytes that the wire format prescribes, with zeros that were given", function()
    local event = { wall_time = 2, step = 300, summary = { value = { { tag = "a", simple_value = 0 }, {} } } }
    local expected = "\9\0\0\0\0\0\0\0\64" .. "\16\172\2" .. "\42\12" .. "\10\8\10\1a\21\0\0\0\0" .. "\10\0"
    assert.equal(expected, protobuf.encode("tensorboard.Event", event))
  end)

  it("refuse an unknown field, a value of another type, and text that would be cut", function()
    for message, event in pairs({
      ["tensorboard.Event has no field 'time'"] = { time = 1 },
      ["'step' cannot hold this number"] = { step = 1.5 },
      ["'value' cannot hold this string"] = { summary = { value = { "a" } } },
      ["'file_version' cannot hold this string"] = { file_version = "a\0b" },
    }) do
      raises(function()
        protobuf.encode("tensorboard.Event", event)
      end, message)
    end
  end)
end)
