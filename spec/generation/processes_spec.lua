local mpi = require("spec.support.mpi")

describe("the engine under MPI", function()
  it("starts, stops, cancels, shares and saves alike on all ranks, whatever their clocks and collectors do", function()
    local output, succeeded = mpi.run(
      2,
      [[
      local speakers = require("spec.support.speakers")
      local state = lt.state.configure({ backend = "mpi", tensor_parallel = 2 })
      local options = { max_new_tokens = 8, eos_token_id = {}, temperature = 1, seed = 1, logprobs = true }
      local function same(a, b)
        require("spec.support.tensors").assert_close(a, b, 0)
      end
      local model, threads = speakers.model(nil, { shard = state }), speakers.model(nil, { shard = 2 })
      local function alone(messages)
        return speakers.said(threads:generate({ messages = messages }, options))
      end

      collectgarbage("stop")
      model:chat({ system = speakers.LORE }):prefill()
      if state.is_main then collectgarbage() end -- Now only the other rank has that prefix.
      local chats, turns = {}, {}
      for i = 1, 3 do
        chats[i] = model:chat({ system = speakers.LORE .. i })
        turns[i] = chats[i]:start("Hello", options)
      end
      for _ = 1, 4 do
        model:advance(state.is_main and 0 or 100)
      end
      turns[1]:cancel()
      turns[2]:stop()
      repeat
      until model:advance(0.001)
      local stopped, messages = turns[2]:result(), chats[3]:messages()
      assert(#chats[1]:messages() == 1 and #stopped.ids > 0 and #stopped.ids < 8)
      same(state:gather({ stopped.ids })[1], stopped.ids)
      same(speakers.said(turns[3]:result()), alone({ messages[1], messages[2] }))

      local bytes = chats[3]:save()
      chats[3]:close()
      local reply = model:chat({ state = bytes }):say("Well?", options)
      messages[4] = { role = "user", content = "Well?" }
      same(speakers.said(reply), alone(messages))
      assert(reply.usage.cached_tokens > turns[3]:result().usage.prompt_tokens - 1)
    ]]
    )
    assert(succeeded, output)
  end)
end)
