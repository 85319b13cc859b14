-- gpu.linalg: the checks of its arguments, and the way from any batch to a stack and back.
local check = require "gpu.nn.check"
local differentiable = require "gpu.linalg.differentiable"
local gpu = require "gpu"

local fail, shape = check.fail, check.shape

local LONGEST_SIDE = 2 ^ 31 - 64

---@param value any
---@param what string
---@return gpu.Tensor
local function check_real(value, what)
  local dtype = check.tensor(value, what):dtype()
  if dtype ~= "float32" and dtype ~= "float64" then
    fail("%s must be float32 or float64, not %s. Convert it with :float()", what, dtype)
  end
  return value
end

---@param tensor gpu.Tensor
---@return integer[] batch, integer rows, integer columns
local function split_sizes(tensor)
  local batch, rank = {}, tensor:dim()
  for d = 1, rank - 2 do
    batch[d] = tensor:size(d)
  end
  local rows, columns = tensor:size(rank - 1), tensor:size(rank)
  if math.max(rows, columns) > LONGEST_SIDE then
    fail("a matrix may have %d rows or columns at most, but is %s", LONGEST_SIDE, shape(tensor))
  end
  return batch, rows, columns
end

---@param a any
---@param must_be_square boolean?
---@return integer[] batch, integer rows, integer columns
local function check_matrix(a, must_be_square)
  if check_real(a, "a"):dim() < 2 then
    fail("a must be a matrix, or a batch of them, not %s", check.value(a))
  end
  local batch, rows, columns = split_sizes(a)
  if must_be_square and rows ~= columns then fail("a must be square, but is %s", shape(a)) end
  return batch, rows, columns
end

---@param extra any
local function check_no_more(extra)
  if extra ~= nil then fail("there is an argument too many: %s", check.value(extra)) end
end

---@param batch integer[]
---@param first integer?
---@param second integer?
---@return integer[]
local function followed_by(batch, first, second)
  local sizes = {}
  for d, size in ipairs(batch) do
    sizes[d] = size
  end
  sizes[#batch + 1], sizes[#batch + 2] = first, second
  return sizes
end

---@param tensor gpu.Tensor
---@return gpu.Tensor
local function stacked(tensor)
  local rank = tensor:dim()
  if rank > 3 then return tensor:flatten(1, rank - 2) end
  return rank == 2 and tensor:unsqueeze(1) or tensor
end

--- A result that no element of the operands has a part in. For gpu.grad it still comes from them.
---@param sizes integer[]
---@param value number
---@param ... gpu.Tensor
---@return gpu.Tensor
local function constant(sizes, value, ...)
  local result = gpu.full(value, sizes, { dtype = (...):dtype(), device = (...):device() })
  for _, operand in ipairs { ... } do
    result:add(operand:narrow(1, 1, 0):sum())
  end
  return result
end

--- Makes a function of one matrix. `sizes_of` gives each result's sizes after the batch's.
---@param operation function
---@param must_be_square boolean
---@param sizes_of fun(rows: integer, columns: integer, shorter: integer): integer[][]
---@return function
local function factorization(operation, must_be_square, sizes_of)
  return function(a, extra)
    local batch, rows, columns = check_matrix(a, must_be_square)
    check_no_more(extra)
    local results = a:nElement() > 0 and { operation(stacked(a)) } or {}
    for i, sizes in ipairs(sizes_of(rows, columns, math.min(rows, columns))) do
      sizes = followed_by(batch, sizes[1], sizes[2])
      results[i] = results[i] and results[i]:view(sizes) or constant(sizes, 0, a)
    end
    return results[1], results[2], results[3]
  end
end

--- Makes a function with a number or two for each matrix. Those of one matrix are as `x:sum()` is.
---@param operation function
---@param if_empty number[]
---@return function
local function measure(operation, if_empty)
  return function(a, extra)
    local batch = check_matrix(a, true)
    check_no_more(extra)
    local results = a:nElement() > 0 and { operation(stacked(a)) } or {}
    for i, value in ipairs(if_empty) do
      local result = results[i] or constant(#batch > 0 and batch or { 1 }, value, a)
      results[i] = #batch > 0 and result:view(batch) or result:sum()
    end
    return results[1], results[2]
  end
end

---@param first integer[]
---@param second integer[]
---@return integer[]? # nil if they do not fit
local function broadcast(first, second)
  local both, rank = {}, math.max(#first, #second)
  for d = 1, rank do
    local p, q = first[d + #first - rank] or 1, second[d + #second - rank] or 1
    if p ~= q and p ~= 1 and q ~= 1 then return nil end
    both[d] = p == 1 and q or p
  end
  return both
end

--- Checks a and b, and has `operation` solve for each matrix of their batch.
---@param operation function
---@param must_be_square boolean
---@param a any
---@param b any
---@param setting any
---@return gpu.Tensor
local function solve_with(operation, must_be_square, a, b, setting)
  local a_batch, rows, columns = check_matrix(a, must_be_square)
  if check_real(b, "b"):dtype() ~= a:dtype() then
    fail("a is %s, but b is %s. Convert one with :to", a:dtype(), b:dtype())
  elseif b:device() ~= a:device() then
    fail(
      "a is on %s, but b is on %s. Move one with :to",
      tostring(a:device()),
      tostring(b:device())
    )
  elseif b:dim() == 0 then
    fail("b must be a vector, a matrix or a batch of matrices, not %s", check.value(b))
  end
  local is_vector = b:dim() == 1
  local matrices = is_vector and b:unsqueeze(2) or b
  local b_batch, b_rows, count = split_sizes(matrices)
  if b_rows ~= rows then
    local hint = b:size(b:dim()) == rows and ". For a batch of vectors, write b:unsqueeze(-1)" or ""
    fail("a is %s, so b must have %d rows, but is %s%s", shape(a), rows, shape(b), hint)
  end
  local batch = broadcast(a_batch, b_batch)
  if not batch then fail("the batches of a, %s, and b, %s, differ", shape(a), shape(b)) end
  ---@cast batch -?
  local sizes = followed_by(batch, columns, not is_vector and count or nil)
  if a:nElement() == 0 or b:nElement() == 0 then return constant(sizes, 0, a, b) end

  if a:nElement() == rows * columns and b:nElement() > rows * count then
    -- One matrix is factored once, for all the columns of the batch.
    local side_by_side = stacked(matrices):transpose(1, 2):contiguous():view(1, rows, -1)
    local x = operation(stacked(a), side_by_side, setting)
    return x:view(columns, -1, count):transpose(1, 2):contiguous():view(sizes)
  end
  local every_a = stacked(a:expand(followed_by(batch, rows, columns)))
  local every_b = stacked(matrices:expand(followed_by(batch, rows, count)))
  return operation(every_a, every_b, setting):view(sizes)
end

local function same_sizes(n) return { { n, n } } end

local linalg = {
  inverse = factorization(differentiable.inverse, true, same_sizes),
  cholesky = factorization(differentiable.cholesky, true, same_sizes),
  eigh = factorization(differentiable.eigh, true, function(n) return { { n }, { n, n } } end),
  qr = factorization(differentiable.qr, false, function(m, n, k) return { { m, k }, { k, n } } end),
  svd = factorization(
    differentiable.svd,
    false,
    function(m, n, k) return { { m, k }, { k }, { k, n } } end
  ),
  slogdet = measure(differentiable.slogdet, { 1, 0 }),
  det = measure(differentiable.det, { 1 }),
}

function linalg.solve(a, b, extra)
  check_no_more(extra)
  return solve_with(differentiable.solve, true, a, b)
end

function linalg.solveTriangular(a, b, options, extra)
  check_no_more(extra)
  local upper = check.boolean(check.options(options, { "upper" }).upper, "option 'upper'", false)
  return solve_with(differentiable.solveTriangular, true, a, b, upper)
end

function linalg.lstsq(a, b, options, extra)
  check_no_more(extra)
  local rcond = check.options(options, { "rcond" }).rcond
  if rcond ~= nil then check.number(rcond, "option 'rcond'", 0, 1) end
  return solve_with(differentiable.lstsq, false, a, b, rcond)
end

for name, fn in pairs(linalg) do
  linalg[name] = check.titled("linalg." .. name, fn)
end

return linalg
