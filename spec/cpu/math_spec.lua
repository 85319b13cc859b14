-- The CPU's vector maths, at each level of vector instructions.
local simulator = require "spec.support.simulator"

local function at_each_level(fn)
  for _, level in ipairs { "baseline", "avx2", "avx512" } do
    local wrong = simulator.realMachine():call(fn, { env = { GPU_CPU_VECTORS = level } })
    assert.same({}, wrong, level)
  end
end

describe("the CPU's maths", function()
  it("gives an element the same bits wherever it lies, and whatever lies beside it", function()
    at_each_level(function(gpu)
      gpu.use "cpu"
      gpu.manualSeed(1)
      local wrong, count = {}, 700
      local names =
        "exp expm1 log log1p sigmoid erf sin cos tan asin acos atan sinh cosh tanh cpow atan2"
      for _, dtype in ipairs { "float32", "float64" } do
        local x = gpu.randn(count, { dtype = dtype })
        for i, odd in ipairs { 0, 2, 1 / 0, -1 / 0, 0 / 0, 1e30, -800, 1e-42, 0.5, 1e5 } do
          x[37 * i] = odd
        end
        local y, order = gpu.abs(x):index(1, gpu.randperm(count)), gpu.randperm(count)
        for name in names:gmatch "%w+" do
          local function f(arrange)
            local second = (name == "cpow" or name == "atan2") and arrange(y) or nil
            local result = second and gpu[name](arrange(x), second) or gpu[name](arrange(x))
            return result:maskedFill(result:ne(result), 1234) -- NaNs need not have one sign
          end
          local whole = f(function(t) return t end)
          for how, arrange in pairs {
            shuffled = function(t) return t:index(1, order) end,
            shifted = function(t) return t:sub(4, -2) end,
            strided = function(t) return t:view(-1, 7):t() end,
            alone = function(t) return t:sub(38, 38) end,
          } do
            if f(arrange):bytes() ~= arrange(whole):bytes() then
              wrong[#wrong + 1] = table.concat({ name, dtype, how }, " ")
            end
          end
        end
      end
      return wrong
    end)
  end)

  it("is within 4 units in the last place, and keeps exact powers exact", function()
    at_each_level(function(gpu)
      gpu.use "cpu"
      gpu.manualSeed(2)
      local wrong = {}
      for dtype, epsilon in pairs { float32 = 2 ^ -23, float64 = 2 ^ -52 } do
        local x = gpu.rand(300, { dtype = dtype })
        -- With a number, each of these calls libm in double precision.
        for name in
          ("exp expm1 log log1p erf sin cos tan asin acos atan sinh cosh tanh"):gmatch "%w+"
        do
          for i, value in ipairs(gpu[name](x):totable()) do
            if math.abs(value / gpu[name](x[i]) - 1) > 4.5 * epsilon then wrong[name] = dtype end
          end
        end
        for base = 2, 40 do
          local powers, exact = gpu.pow(base, gpu.range(0, 52, { dtype = dtype })):totable(), 1.0
          for _, power in ipairs(powers) do
            if exact < 1 / epsilon and power ~= exact then wrong[dtype] = base end
            exact = exact * base
          end
        end
      end
      return wrong
    end)
  end)
end)
