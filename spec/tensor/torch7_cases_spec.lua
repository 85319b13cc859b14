local gpu = require "gpu"
local support = require "spec.support"

local PRELUDE = [[
local M, T, L = ...
local a, b = T { { 1, -2, 3 }, { 4, 5, -6 } }, T { { 2, 4, 8 }, { 1, 3, 5 } }
local m, v = T { { 1, 2 }, { 3, 4 }, { 5, 6 } }, T { 3, 1, 2 }
]]

local function maker(dtype)
  return function(values) return gpu.tensor(values, { dtype = dtype }) end
end

support.each_device("Torch7's recorded results", function()
  for _, case in ipairs(require "spec.cases.torch7") do
    it(case[1], function()
      local run = assert(support.load(PRELUDE .. case[1]))
      support.same(case[2], { run(gpu, maker "float64", maker "int64") }, 1e-11)
    end)
  end
end)
