--- The work of a task that writes a reply, by the search that the options ask for.

--- Works until the writer is finished. Only beam search takes further writers, for the next best beams.
---@alias lt.Search fun(task: lt.Task, writer: lt.ReplyWriter, chosen: lt.Generation, further?: lt.ReplyWriter[])

local replies = {}

--- The name of the search.
---@param chosen lt.Generation
---@return "choices"|"beams"|"sampling"
function replies.strategy(chosen)
  return chosen.choices and "choices" or chosen.num_beams > 1 and "beams" or "sampling"
end

--- Gives a finished reply its `usage`.
---@param writer lt.ReplyWriter
---@param task lt.Task
function replies.count_usage(writer, task)
  local prompt = writer.prompt
  writer.finished.usage = {
    prompt_tokens = prompt.source and prompt.source.length or #prompt.ids,
    cached_tokens = math.min(task.cached, #prompt.ids),
    completion_tokens = #writer.ids,
  }
end

---@type lt.Search
function replies.write(task, writer, chosen, further)
  if not writer.finished then
    require("lunatensor.generation.search." .. replies.strategy(chosen)).search(task, writer, chosen, further)
  end
  replies.count_usage(writer, task)
  for _, other in ipairs(further or {}) do
    replies.count_usage(other, task)
  end
end

return replies
