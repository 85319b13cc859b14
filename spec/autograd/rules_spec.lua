local autograd = require "spec.autograd.support"
local cases = require "spec.autograd.cases"
local gpu = require "gpu"
local support = require "spec.support"

local function compile(expression)
  return assert(support.load([[
    local gpu, a, b, c = require "gpu", ...
    local out, mask = a.new(), gpu.tensor({ { 1, 0, 1 }, { 0, 1, 1 } }, { dtype = "uint8" })
    local function t(x) return x:clone() end
    local function long(values) return gpu.tensor(values, { dtype = "int64" }) end
    local function set(x, key, value) x[key] = value return x end
    local function turned(x) return x:dim() == 1 and x or x:transpose(-1, -2):clone():transpose(-1, -2) end
    return ]] .. expression))
end

support.each_device("the rules", function()
  it("agree with finite differences", function()
    local failures = {}
    for number, case in ipairs(cases) do
      gpu.manualSeed(number)
      local inputs = {}
      for i, sizes in ipairs(case.sizes) do
        inputs[i] = case.positive and autograd.spread(sizes, 0.5, 2)
          or autograd.spread(sizes, -0.9, 0.9)
      end
      local passed, problem = pcall(autograd.check, compile(case[1]), inputs, "case " .. number)
      if not passed then failures[#failures + 1] = case[1] .. ": " .. tostring(problem) end
    end
    assert.is_true(#failures == 0, table.concat(failures, "\n"))
  end)
end)
