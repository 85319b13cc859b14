-- Seeded random programs of views, writes and arithmetic, against finite differences.
local autograd = require "spec.autograd.support"
local gpu = require "gpu"
local run = require "spec.support.programs"
local support = require "spec.support"

local PROGRAMS = support.sanitized and 60 or 400

support.each_device("random programs", function()
  it("have the gradients that finite differences give", function()
    for seed = 1, PROGRAMS do
      gpu.manualSeed(seed)
      local inputs = { autograd.spread({ 4, 6 }, -1, 1), autograd.spread({ 8, 3 }, -1, 1):t() }
      autograd.check(function(...) return (run(seed, { ... })) end, inputs, "program " .. seed)
    end
  end)
end)
