-- The families of input that the accuracy promise names, and the error that it bounds.
local gpu = require "gpu"

local inputs = {}

---Powers of two from 2^-30 to 2^30.
local function scales(rows, columns)
  return gpu.ones(rows, columns):lshift(gpu.rand(rows, columns):mul(61):floor():add(-30))
end

local function sparse(rows, columns)
  return gpu.randn(rows, columns):maskedFill(gpu.gt(gpu.rand(rows, columns), 0.01), 0)
end

---Cauchy's distribution.
local function heavy(rows, columns) return gpu.rand(rows, columns):add(-0.5):mul(3.1415):tan() end

local function outliers(rows, columns)
  local t = gpu.randn(rows, columns)
  return t:cmul(gpu.ones(rows, columns):maskedFill(gpu.lt(gpu.rand(rows, columns), 0.002), 30))
end

---Positive rows in which the first 16 of every 64 entries are by far the largest.
local function front_loaded(rows, columns)
  local scale = gpu.range(0, columns - 1):fmod(64):lt(16):to("float32"):add(0.03)
  return gpu.rand(rows, columns):add(1):cmul(scale:view(1, columns):expand(rows, columns))
end

---@alias Family fun(m: integer, n: integer, k: integer): gpu.Tensor, gpu.Tensor

---@param make fun(rows: integer, columns: integer): gpu.Tensor
---@return Family
local function both(make)
  return function(m, n, k) return make(m, k), make(k, n) end
end

---Each gives float32 operands of m×k and k×n.
---@type table<string, Family>
inputs.families = {
  normal = both(gpu.randn),
  positive = both(gpu.rand),
  sparse = both(sparse),
  ["heavy-tailed"] = both(heavy),
  outliers = both(outliers),
  rectified = both(function(rows, columns) return gpu.randn(rows, columns):relu() end),
  constant = function(m, n, k) return gpu.empty(m, k):fill(0.1), gpu.empty(k, n):fill(1 / 3) end,
  ["0/1"] = both(function(rows, columns) return gpu.empty(rows, columns):bernoulli(0.3) end),
  ["one-hot"] = function(m, n, k)
    local picks = gpu.empty(m, 1, { dtype = "int64" }):random(k)
    return gpu.zeros(m, k):scatter(2, picks, 1), gpu.randn(k, n)
  end,
  softmax = function(m, n, k) return gpu.randn(m, k):mul(3):add(-12):exp(), gpu.randn(k, n) end,
  ["scaled rows"] = function(m, n, k)
    return gpu.randn(m, k):cmul(scales(m, 1):expand(m, k)),
      gpu.randn(k, n):cmul(scales(1, n):expand(k, n))
  end,
  ["scaled along k"] = function(m, n, k)
    local scale = scales(1, k)
    return gpu.randn(m, k):cmul(scale:expand(m, k)), gpu.randn(k, n):cdiv(scale:t():expand(k, n))
  end,
  subnormal = function(m, n, k)
    return gpu.randn(m, k):mul(2 ^ -70):mul(2 ^ -65), gpu.randn(k, n):mul(2 ^ 20)
  end,
  ["subnormal results"] = both(
    function(rows, columns) return gpu.randn(rows, columns):mul(2 ^ -70) end
  ),
  ["near the largest"] = function(m, n, k)
    return gpu.rand(m, k):mul(3.4e38), gpu.randn(k, n):mul(2 ^ -40)
  end,
  ["results near the largest"] = function(m, n, k)
    return gpu.rand(m, k):mul(3.3e38), gpu.rand(k, n):div(k)
  end,
}

---The hardest for tensor cores, which truncate every term beside a large one.
---@type table<string, Family>
inputs.hostile = {
  ["front-loaded"] = function(m, n, k) return front_loaded(m, k), front_loaded(n, k):t() end,
  ["front-loaded, every sum alike"] = function(m, n, k)
    return front_loaded(1, k):expand(m, k):clone(), front_loaded(1, k):t():expand(k, n):clone()
  end,
  -- Rounding these small terms costs nearly nothing, and truncating them as much as it can.
  ["just under the last place"] = function(m, n, k)
    local a = gpu.empty(m, k):fill(2 ^ -23 - 2 ^ -31)
    a:select(2, 1):copy(gpu.rand(m):add(1))
    return a, gpu.ones(k, n)
  end,
  ["just under the last place, every sum unlike"] = function(m, n, k)
    local a = gpu.rand(m, k):mul(-2 ^ -31):add(2 ^ -23 - 2 ^ -30)
    a:select(2, 1):copy(gpu.rand(m):div(50):add(1))
    return a, gpu.rand(k, n):div(256):add(1)
  end,
  ["one large last term"] = function(m, n, k)
    local a, b = gpu.rand(m, k), gpu.rand(k, n)
    a:narrow(2, k, 1):add(1):mul(1024)
    b:narrow(1, k, 1):add(1):mul(1024)
    return a, b
  end,
}

---@alias Reference {exact: gpu.Tensor, weight: gpu.Tensor}

---a·b and |a|·|b| in float64.
---@param a gpu.Tensor
---@param b gpu.Tensor
---@return Reference
function inputs.reference(a, b)
  local wide_a, wide_b = a:to "float64", b:to "float64"
  return {
    exact = gpu.matmul(wide_a, wide_b),
    weight = gpu.matmul(gpu.abs(wide_a), gpu.abs(wide_b)):cmax(1e-300),
  }
end

---The largest |c − a·b| / (|a|·|b|), and infinity if there is any NaN.
---@param c gpu.Tensor
---@param reference Reference
---@return number
function inputs.error(c, reference)
  local errors = gpu.csub(c:to "float64", reference.exact):abs():cdiv(reference.weight)
  return errors:maskedFill(gpu.ne(errors, errors), math.huge):max()
end

---‖c − a·b‖ / ‖|a|·|b|‖, in the Frobenius norm.
---@param c gpu.Tensor
---@param reference Reference
---@return number
function inputs.whole_error(c, reference)
  return gpu.csub(c:to "float64", reference.exact):norm()
    / math.max(reference.weight:norm(), 1e-300)
end

return inputs
