-- What the training examples share: options, a progress bar, checkpoints, and a batch among ranks.
local gpu = require "gpu"
local nn = require "gpu.nn"

local training = {}

local BAR = 30

--- Converts an option for argparse.
---@param text string
---@return integer? count, string? complaint
function training.count(text)
  local count = tonumber(text:match "^%s*(%d+)%s*$" or "0")
  if count >= 1 and count < 2 ^ 31 then return count end
  return nil, ("expected a whole number from 1 up, not '%s'"):format(text)
end

local function positive(text)
  local rate = tonumber(text)
  if rate and rate > 0 and rate < math.huge then return rate end
  return nil, ("expected a number above 0, not '%s'"):format(text)
end

---@param parser table an argparse parser
---@param defaults { batch: integer, rate: number }
function training.add_options(parser, defaults)
  parser:option("--batch", "Examples in a step.", tostring(defaults.batch), training.count)
  parser:option("--rate", "The highest learning rate.", tostring(defaults.rate), positive)
  parser:option("--seed", "The random seed.", "1", training.count)
  parser:option("--checkpoint", "A .t7 file to save to as training goes, and to resume from.")
end

--- Redraws the bar on stderr, if step `done` has made it longer.
---@param label string
---@param done integer
---@param total integer
function training.progress(label, done, total)
  local filled = math.floor(BAR * done / total)
  if filled == math.floor(BAR * (done - 1) / total) then return end
  io.stderr:write(("\r%s [%s%s] "):format(label, ("="):rep(filled), (" "):rep(BAR - filled)))
end

--- This rank's part of every batch.
---@param parser table
---@param batch integer
---@param group gpu.Group
---@return integer first, integer count
function training.share(parser, batch, group)
  if batch < group.size then parser:error "--batch must be at least the number of ranks" end
  local before = math.floor(batch * (group.rank - 1) / group.size)
  return before + 1, math.floor(batch * group.rank / group.size) - before
end

---@class training.Run
---@field path? string of the checkpoint
---@field settings string all that the result depends on, in words
---@field model table
---@field optimizer gpu.Optimizer
---@field group gpu.Group

--- Loads the checkpoint if it exists. `save(done)` writes it.
---@param parser table
---@param run training.Run
---@return integer done what `save` was last given, or 0
---@return fun(done: integer) save
function training.resume(parser, run)
  local function save(done)
    if not (run.path and run.group.rank == 1) then return end
    gpu.save(run.path, {
      done = done,
      settings = run.settings,
      model = nn.state(run.model),
      optimizer = run.optimizer:state(),
      random = gpu.getRNGState(),
    }, { format = "t7" })
  end

  local existing, done = run.path and io.open(run.path), 0
  if existing then
    existing:close()
    local saved = gpu.load(run.path)
    local theirs = type(saved) == "table" and saved.settings or "another program's"
    if theirs ~= run.settings then
      parser:error(("%s is from a run with other settings: %s"):format(run.path, theirs))
    end
    nn.load(run.model, saved.model)
    run.optimizer:load(saved.optimizer)
    gpu.setRNGState(saved.random)
    done = saved.done
  else
    save(0) -- so that a path that cannot be written fails before any work is done
  end
  if run.group:broadcast(done) ~= done then
    parser:error "--checkpoint must be in a folder that all the ranks see"
  end
  return done, save
end

return training
