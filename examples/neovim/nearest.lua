-- A Neovim plugin. `:Nearest some words` moves to the line of the buffer that is nearest in meaning. The work is a job
-- on a timer, so the editor takes keys meanwhile. `make neovim` starts the editor with it.

local lt = require("lunatensor")

local SLICE, TICK_MILLISECONDS = 0.004, 5

local model, running

local function nearest_line(query, lines)
  model = model or lt.load(vim.g.nearest_model or "sentence-transformers/all-MiniLM-L6-v2", { precision = "int8" })
  local scores = model:embed(query, { normalize = true }):linear(model:embed(lines, { normalize = true }))
  return scores:argmax(1):item() + 1
end

--- Steps the job between the editor's events, and calls `finish` with its result. A new job displaces the last.
local function run(job, finish)
  if running then running:cancel() end
  running = job
  local function tick()
    if running ~= job then return end
    if job:step(SLICE) then return finish(job:result()) end
    vim.g.nearest_progress = job:progress() -- for a status line
    vim.defer_fn(tick, TICK_MILLISECONDS)
  end
  vim.defer_fn(tick, 0)
end

vim.api.nvim_create_user_command("Nearest", function(command)
  local window, lines = vim.api.nvim_get_current_win(), vim.api.nvim_buf_get_lines(0, 0, -1, true)
  local job = lt.job(function()
    return nearest_line(command.args, lines)
  end)
  run(job, function(line)
    vim.g.nearest_progress = nil
    if vim.api.nvim_win_is_valid(window) then vim.api.nvim_win_set_cursor(window, { line, 0 }) end
    vim.api.nvim_exec_autocmds("User", { pattern = "NearestDone" })
  end)
end, { nargs = "+" })
