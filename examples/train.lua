-- Trains a 784-512-10 network on Fashion-MNIST. Under mpiexec, srun or torchrun the ranks share
-- each batch, so the result does not depend on how many there are, beyond rounding.
package.path = arg[0]:gsub("[^/]*$", "?.lua;", 1) .. package.path
local Network = require "network"
local dataset = require "fashion_mnist"
local gpu = require "gpu"

local BATCH, MOMENTUM = 128, 0.9

local parser = require "argparse"("train.lua", "Trains a small network on Fashion-MNIST.")
parser:option("--epochs", "Passes over the data.", "8", dataset.count)
parser:option("--steps", "Batches in an epoch, if not all.", nil, dataset.count)
parser:option("--rate", "The first learning rate, which falls to 0.", "0.05", tonumber)
parser:option("--seed", "The random seed.", "1", dataset.count)
parser:option("--checkpoint", "A .t7 file to write after each epoch, and to resume from.")
parser:option("--stopAfter", "Stop after this epoch, to resume later.", nil, dataset.count)
local options = dataset.add_options(parser):parse()
if not (options.rate > 0 and options.rate < math.huge) then
  parser:error "--rate must be above 0"
end

local device = gpu.use(options.useDevice)
local group = require("gpu.distributed").init()
local leads = group.rank == 1

---@param part "train"|"t10k"
---@return gpu.Tensor images, gpu.Tensor labels
local function load(part)
  return dataset.images(part, options.folder):float():div(255):csub(0.286),
    dataset.labels(part, options.folder)
end

local images, labels = load "train"
local test_images, test_labels = load "t10k"
local targets = gpu.zeros(labels:size(1), 10):scatter(2, labels, 1)
local steps = math.min(options.steps or math.huge, math.floor(images:size(1) / BATCH))
if steps == 0 then parser:error(("the data has fewer than %d images"):format(BATCH)) end

gpu.manualSeed(options.seed)
local network = Network.new(784, 512, 10)
local velocity, finished = gpu.zeros(network.parameters:size()), 0

local settings = ("epochs %d, steps %d, rate %g, seed %d"):format(
  options.epochs,
  steps,
  options.rate,
  options.seed
)

---@param epoch integer
local function save_checkpoint(epoch)
  if not (leads and options.checkpoint) then return end
  local state = {
    epoch = epoch,
    settings = settings,
    parameters = network.parameters,
    velocity = velocity,
    random = gpu.getRNGState(),
  }
  gpu.save(options.checkpoint, state, { format = "t7" })
end

local existing = options.checkpoint and io.open(options.checkpoint)
if existing then
  existing:close()
  local saved = gpu.load(options.checkpoint)
  local theirs = type(saved) == "table" and saved.settings or "another program's"
  if theirs ~= settings then
    parser:error(("%s is from a run with other settings: %s"):format(options.checkpoint, theirs))
  end
  network.parameters:copy(saved.parameters)
  velocity:copy(saved.velocity)
  gpu.setRNGState(saved.random)
  finished = saved.epoch
else
  save_checkpoint(0) -- so that a path that cannot be written fails before any work is done
end
if group:broadcast(finished) ~= finished then
  parser:error "--checkpoint must be in a folder that all the ranks see"
end

---@return number # the percentage of the test images that are classified right
local function accuracy()
  local _, guesses = network:forward(test_images):max(2)
  return 100 * guesses:eq(test_labels):sum() / test_labels:size(1)
end

---@param epoch integer
---@param step integer
local function show_progress(epoch, step)
  local filled = math.floor(30 * step / steps)
  if not leads or filled == math.floor(30 * (step - 1) / steps) then return end
  io.stderr:write(
    ("\repoch %d/%d [%s%s] "):format(
      epoch,
      options.epochs,
      ("="):rep(filled),
      (" "):rep(30 - filled)
    )
  )
end

-- This rank's part of every batch.
local first = math.floor(BATCH * (group.rank - 1) / group.size)
local share = math.floor(BATCH * group.rank / group.size) - first

for epoch = finished + 1, math.min(options.stopAfter or math.huge, options.epochs) do
  local order = gpu.randperm(images:size(1))
  local seconds = gpu.time(function()
    for step = 1, steps do
      local batch = order:narrow(1, (step - 1) * BATCH + first + 1, share)
      network:backward(images:index(1, batch), targets:index(1, batch))
      group:allReduce(network.gradient)
      local remaining = 1 - ((epoch - 1) * steps + step - 1) / (options.epochs * steps)
      velocity:mul(MOMENTUM):add(network.gradient)
      network.parameters:add(-options.rate * remaining / BATCH, velocity)
      show_progress(epoch, step)
    end
  end)
  if leads then io.stderr:write(("%.2f%% in %.2f s\n"):format(accuracy(), seconds)) end
  save_checkpoint(epoch)
end

if leads then
  print(
    ("test accuracy %.2f%%, parameter norm %.9f, on %d × %s"):format(
      accuracy(),
      network.parameters:norm(),
      group.size,
      device.name
    )
  )
end
