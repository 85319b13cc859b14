-- What the specs of convolution and pooling share.
--
-- A call has `sizes`, those of its tensors; `ours`, a function of them; and `theirs`, PyTorch's
-- expression for the same, of the list `a`.
local assert = require "luassert"
local busted = require "busted"
local finite_differences = require("spec.autograd.support").check
local gpu = require "gpu"
local pytorch = require "spec.support.pytorch"
local support = require "spec.support"

local images = {}

local RENAMED =
  { outputPadding = "output_padding", ceil = "ceil_mode", countPadding = "count_include_pad" }

function images.literal(value)
  if type(value) == "table" then return "(" .. table.concat(value, ", ") .. ")" end
  if type(value) == "string" then return "'" .. value .. "'" end
  return (tostring(value):gsub("^[tf]", string.upper))
end

function images.keywords(options)
  local words = {}
  for name, value in pairs(options) do
    words[#words + 1] = (RENAMED[name] or name) .. "=" .. images.literal(value)
  end
  return table.concat(words, ", ")
end

-- Values that every dtype holds exactly.
local function draw(sizes)
  local steps = gpu.randn(sizes):mul(32):round():clamp(-127, 127)
  return steps:div(32):double()
end

local function draw_all(call)
  local inputs = {}
  for i, sizes in ipairs(call.sizes) do
    inputs[i] = draw(sizes)
  end
  return inputs
end

-- The result, then the gradient of each input, given the result's.
local function run(call, inputs, g)
  local grads, _, y = gpu.grad(function(given)
    local result = call.ours(support.unpack(given))
    return gpu.cmul(result, g):sum(), result
  end)(inputs)
  return { y, support.unpack(grads) }
end

local function transposed(t) return t:transpose(1, -1):contiguous():transpose(1, -1) end

local SCRIPT = [[
for i, (count, call) in enumerate([%s], 1):
    a = [given[f"{i}.{j + 1}"].requires_grad_() for j in range(count)]
    y = call(a)
    y.backward(given[f"{i}.g"])
    found.update({f"{i}.{j}": t for j, t in enumerate([y] + [x.grad for x in a], 1)})
]]

function images.compare_with_pytorch(calls, finally)
  local given, ours, entries = {}, {}, {}
  for i, call in ipairs(calls) do
    local inputs = draw_all(call)
    local g = draw(call.ours(support.unpack(inputs)):size())
    given[i .. ".g"], ours[i] = g, run(call, inputs, g)
    for j, input in ipairs(inputs) do
      given[i .. "." .. j] = input
    end
    entries[i] = ("(%d, lambda a: %s)"):format(#inputs, call.theirs)
  end
  local theirs = pytorch.run(SCRIPT:format(table.concat(entries, ", ")), given, finally)
  for i, call in ipairs(calls) do
    for j, actual in ipairs(ours[i]) do
      support.same(theirs[i .. "." .. j], actual, 1e-12, call.theirs .. " #" .. j)
    end
  end
end

function images.check_calls(calls)
  busted.it("agrees with finite differences", function()
    for _, call in ipairs(calls) do
      local inputs = {}
      for i, sizes in ipairs(call.sizes) do
        inputs[i] = gpu.randn(sizes, { dtype = "float64" })
      end
      finite_differences(call.ours, inputs, call.theirs)
    end
  end)

  busted.it("is float64's result, rounded, in each dtype and with any strides", function()
    for _, call in ipairs(calls) do
      local inputs = draw_all(call)
      local g = draw(call.ours(support.unpack(inputs)):size())
      local exact = run(call, inputs, g)
      for _, dtype in ipairs(support.floats) do
        local converted = {}
        for i, input in ipairs(inputs) do
          converted[i] = transposed(input:to(dtype))
        end
        for j, actual in ipairs(run(call, converted, transposed(g:to(dtype)))) do
          assert.equal(dtype, actual:dtype())
          local roundings = actual:elementSize() == 2 and 1 or 8
          local bound = roundings * support.epsilon[dtype] * exact[j]:norm()
          assert.is_true(
            (actual:double() - exact[j]):norm() <= bound,
            call.theirs .. " in " .. dtype
          )
        end
      end
    end
  end)
end

return images
