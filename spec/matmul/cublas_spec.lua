-- What is asked of cuBLASLt, on the simulated machine.
local simulator = require "spec.support.simulator"

simulator.describe("a product through cuBLASLt", function()
  -- Whether a vector times rows that lie `leading` elements apart succeeds.
  local function succeeds(algorithm, rows, leading)
    return (
      simulator.machine { faultyAlgorithm = algorithm }:call(function(gpu, _, k, stride)
        local a, b = gpu.empty(1, k), gpu.empty(k, stride):narrow(2, 1, 2 ^ 17)
        assert(gpu.matmulKernel(a, b) == "cublas")
        return (pcall(gpu.matmul, a, b))
      end, { args = { rows, leading } })
    )
  end

  it("avoids algorithm 68 for a matrix that spans 2^31 elements, and only then", function()
    assert.is_true(succeeds(68, 2 ^ 10, 2 ^ 21))
    assert.is_false(succeeds(68, 2 ^ 10, 2 ^ 20))
  end)

  it("avoids algorithm 66 for rows that lie 2 GiB apart, and only then", function()
    assert.is_true(succeeds(66, 2, 2 ^ 29))
    assert.is_false(succeeds(66, 2, 2 ^ 28))
  end)

  it("adds a bias in the product's own launch", function()
    local machine = simulator.machine()
    machine:call(function(gpu)
      local options = { dtype = "float64" }
      local a, bias = gpu.empty(300, 300, options), gpu.empty(300, options)
      gpu.addmm(bias, a, a)
      gpu.addmm(2, bias, a, a)
    end)
    assert.equal(2, #machine:log "launch")
  end)
end)
