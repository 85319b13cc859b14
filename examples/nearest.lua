-- Gives each Fashion-MNIST test image the class of the training image that is nearest to it.
package.path = arg[0]:gsub("[^/]*$", "?.lua;", 1) .. package.path
local dataset = require "fashion_mnist"
local gpu = require "gpu"

local BATCH = 500

local parser =
  require "argparse"("nearest.lua", "Nearest-neighbour classification of Fashion-MNIST.")
parser:option("--images", "How many test images to classify.", "10000", require("training").count)
local options = dataset.add_options(parser):parse()
local device = gpu.use(options.useDevice)

-- Distances reach 784 × 255², which is too much for float32 to be exact.
local known = dataset.images("train", options.folder):double()
local known_labels = dataset.labels("train", options.folder)
local queries =
  dataset.images("t10k", options.folder):narrow(1, 1, options.images):double():split(BATCH)
local answers = dataset.labels("t10k", options.folder):narrow(1, 1, options.images):split(BATCH)

local seconds, right = gpu.time(function()
  -- |q − x|² = |q|² + |x|² − 2 q·x, and |q|² is the same for every x.
  local norms, right = gpu.cmul(known, known):sum(2):t(), 0
  for i, batch in ipairs(queries) do
    local _, nearest = gpu.addmm(norms, -2, batch, known:t()):min(2)
    right = right + known_labels:index(1, nearest:view(-1)):eq(answers[i]):sum()
  end
  return right
end)
print(("%d of %d right, in %.2f s on %s"):format(right, options.images, seconds, device.name))
