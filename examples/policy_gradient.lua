-- An agent learns to catch a falling ball by REINFORCE (Williams, 1992), in a loop of its own. Many games are played
-- at once, as the rows of tensors.
--   lua5.4 examples/policy_gradient.lua [PICTURE.svg]
local lt = require("lunatensor")

local WIDTH, HEIGHT, GAMES, UPDATES = 7, 5, 64, 120

lt.seed(0)
local policy = lt.nn.Sequential(lt.nn.Linear(2 * WIDTH, 32), function(x)
  return x:tanh()
end, lt.nn.Linear(32, 3))

-- Plays the games. Gives what the agent saw [games, moves, 2 * WIDTH], its moves (left, stay, right), and the rewards.
local function play()
  local ball, paddle = lt.randint(0, WIDTH, { GAMES }), lt.full({ GAMES }, math.floor(WIDTH / 2), "int64")
  local views, moves = {}, {}
  for turn = 1, HEIGHT do
    views[turn] = lt.cat({ ball:one_hot(WIDTH), paddle:one_hot(WIDTH) }, 2):to("float32")
    moves[turn] = policy(views[turn]):softmax(-1):multinomial(1)
    paddle = (paddle + moves[turn]:squeeze(2) - 1):clamp(0, WIDTH - 1)
  end
  return lt.stack(views, 2), lt.stack(moves, 2), paddle:eq(ball):to("float32")
end

-- Makes the moves of games that went better than the average more likely.
local differentiate = lt.value_and_grad(function(agent, views, moves, rewards)
  local log_probability = agent(views):log_softmax(-1):gather(-1, moves):squeeze(-1):sum(2)
  return -(log_probability * (rewards - rewards:mean())):mean()
end)

local optimizer = lt.optim.adamw(policy)
local rate = lt.optim.schedule("cosine", { learning_rate = 0.03, max_steps = UPDATES })
local learn = lt.compile(function(learning_rate, ...)
  local _, grads = differentiate(policy, ...)
  optimizer:step(grads, { learning_rate = learning_rate })
end)

local caught = {}
for update = 1, UPDATES do
  local views, moves, rewards = play()
  learn(lt.tensor(rate(update - 1)), views, moves, rewards)
  caught[update] = rewards:mean():item()
end

local plot = lt.plot(caught, { x_label = "update", y_label = "share of balls caught" })
print(plot)
print(("caught %.2f at first, and %.2f at last"):format(caught[1], caught[UPDATES]))
if arg[1] then plot:save(arg[1]) end
