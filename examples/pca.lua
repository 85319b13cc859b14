-- Principal components of Fashion-MNIST's pixels, and a classifier by ridge regression.
package.path = arg[0]:gsub("[^/]*$", "?.lua;", 1) .. package.path
local dataset = require "fashion_mnist"
local gpu = require "gpu"

local parser = require "argparse"("pca.lua", "PCA and ridge regression on Fashion-MNIST.")
local options = dataset.add_options(parser):parse()
gpu.use(options.useDevice)

local function read(part)
  return dataset.images(part, options.folder):float():div(255), dataset.labels(part, options.folder)
end
local x, labels = read "train"
local mean = x:mean(1)
local gram = x:csub(mean):t() * x

-- The eigenvalues ascend, so the first components are the last columns.
local variances, components = gpu.linalg.eigh(gram / (x:size(1) - 1))
local kept = (x * components:narrow(2, 735, 50)):var(1):sum() / variances:sum()
print(("largest variance %.5f; 50 components keep %.3f%%"):format(variances[784], 100 * kept))

local targets = gpu.zeros(x:size(1), 10):scatter(2, labels, 1)
local weights = gpu.linalg.solve(gram + gpu.eye(784) * 100, x:t() * targets)
local test, answers = read "t10k"
local right = ((test - mean) * weights + targets:mean(1)):argmax(2):eq(answers):mean()
print(("weights of norm %.5f; test accuracy %.2f%%"):format(weights:norm(), 100 * right))
