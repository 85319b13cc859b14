-- Matrices with known properties, and residuals. All of it is float64, on the selected device.
local assert = require "luassert"
local gpu = require "gpu"
local support = require "spec.support"

local matrices = { dtypes = { "float32", "float64" } }

local function t(a) return a:transpose(-1, -2) end
matrices.t = t

function matrices.normal(...) return gpu.randn({ ... }, { dtype = "float64" }) end
function matrices.eye(n) return gpu.eye(n, { dtype = "float64" }) end

-- a·diag(values)
function matrices.scaled(a, values) return gpu.cmul(a, values:unsqueeze(-2):expandAs(a)) end

-- Multiplies on the left by a few reflections, which owe nothing to the functions under test.
local function turned(a)
  for _ = 1, 3 do
    local v = matrices.normal(a:size(1), 1)
    a = a - v * (t(v) * a) * (2 / v:dot(v))
  end
  return a
end

-- With singular values that fall evenly, in their logarithms, from 1 to 1 / condition.
function matrices.conditioned(rows, columns, condition)
  local k = math.min(rows, columns)
  local values = gpu.range(0, k - 1, { dtype = "float64" })
  values:mul(-math.log(condition) / math.max(k - 1, 1)):exp()
  local a = gpu.zeros(rows, columns, { dtype = "float64" })
  a:sub(1, k, 1, k):copy(gpu.diag(values:index(1, gpu.randperm(k):long())))
  return t(turned(t(turned(a)))):contiguous(), values
end

function matrices.positive(a)
  return (a * t(a)):div(a:size(a:dim())):add(matrices.eye(a:size(a:dim() - 1)))
end

-- Asserts that a difference is within rounding of `scale`, for matrices of this size.
function matrices.small(difference, scale, dtype, label)
  local size =
    math.max(difference:size(difference:dim()), difference:size(math.max(difference:dim() - 1, 1)))
  local found, bound = difference:norm(), (8 + 3 * size ^ 0.5) * support.epsilon[dtype] * scale
  assert.is_true(found <= bound, ("%s is %.3g, over %.3g"):format(label, found, bound))
end

function matrices.orthonormal(q, dtype, label)
  local k = q:size(q:dim())
  local count = q:nElement() / q:size(q:dim() - 1)
  matrices.small((t(q) * q):csub(matrices.eye(k)), count ^ 0.5, dtype, label .. ": qᵀq − 1")
end

-- Calls a function of gpu.linalg, and sees that it keeps its arguments and repeats its bits. It
-- returns the results in float64.
function matrices.call(name, ...)
  local before = {}
  for i, argument in ipairs { ... } do
    before[i] = gpu.isTensor(argument) and argument:clone()
  end
  local results, again = { gpu.linalg[name](...) }, { gpu.linalg[name](...) }
  for i, copy in ipairs(before) do
    assert.is_true(not copy or copy:equal((select(i, ...))), name .. " changed an argument")
  end
  for i, result in ipairs(results) do
    assert.equal((...):dtype(), result:dtype())
    assert.is_true(result:isContiguous())
    assert.is_true(result:equal(again[i]), name .. " gave other bits")
    results[i] = result:double()
  end
  return support.unpack(results)
end

return matrices
