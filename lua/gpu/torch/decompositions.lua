-- Torch7's decompositions and solvers, through gpu.linalg.

local cause = require "gpu.cause"
local gpu = require "gpu"
local handle = require "gpu.torch.handle"

local linalg = gpu.linalg
local unpack = table.unpack or unpack

---@param matrix gpu.Tensor
---@return gpu.Tensor # a vector as a column
local function columns(matrix) return matrix:dim() == 1 and matrix:unsqueeze(2) or matrix end

---@param a gpu.Tensor
---@param triangle string "U" or "L": the one that is read
---@return gpu.Tensor # with that triangle as its lower
local function as_lower(a, triangle) return triangle == "U" and a:t() or a end

---@param b gpu.Tensor
---@param factor gpu.Tensor
---@param triangle string
---@return gpu.Tensor
local function solve_by_cholesky(b, factor, triangle)
  local l = as_lower(factor, triangle)
  return linalg.solveTriangular(l:t(), linalg.solveTriangular(l, columns(b)), { upper = true })
end

---@class gpu.torch.Decomposition
---@field results integer
---@field operands integer of which the last is the matrix
---@field flags? string[] the letters that each may be, the default first
---@field any_shape? boolean
---@field run fun(...): gpu.Tensor?, gpu.Tensor?, gpu.Tensor? nothing, to leave the call to the CPU

---@type table<string, gpu.torch.Decomposition>
local CALLS = {
  inverse = { results = 1, operands = 1, run = linalg.inverse },
  qr = { results = 2, operands = 1, any_shape = true, run = linalg.qr },
  potrs = { results = 1, operands = 2, flags = { "UL" }, run = solve_by_cholesky },
  potri = {
    results = 1,
    operands = 1,
    flags = { "UL" },
    run = function(factor, triangle)
      local identity = gpu.eye(factor:size(1), { dtype = factor:dtype(), device = factor:device() })
      return solve_by_cholesky(identity, factor, triangle)
    end,
  },
  potrf = {
    results = 1,
    operands = 1,
    flags = { "UL" },
    run = function(a, triangle)
      local l = linalg.cholesky(as_lower(a, triangle))
      return as_lower(l, triangle)
    end,
  },
  symeig = {
    results = 2,
    operands = 1,
    flags = { "NV", "UL" },
    run = function(a, _, triangle) return linalg.eigh(as_lower(a, triangle)) end,
  },
  svd = {
    results = 3,
    operands = 1,
    flags = { "SA" },
    any_shape = true,
    run = function(a, extent)
      if extent == "A" and a:size(1) ~= a:size(2) then return end
      local u, values, vt = linalg.svd(a)
      return u, values, vt:t()
    end,
  },
  gesv = {
    results = 2,
    operands = 2,
    run = function(b, a)
      local stacks = require "gpu.linalg.stacks"
      local lu, order = stacks.lu(a:unsqueeze(1))
      return stacks.solve(lu, order, columns(b):unsqueeze(1))[1], lu[1]
    end,
  },
  gels = {
    results = 2,
    operands = 2,
    any_shape = true,
    run = function(b, a)
      local x, r = require("gpu.linalg.stacks").lstsq(a:unsqueeze(1), columns(b):unsqueeze(1))
      local factors, side = gpu.zerosLike(a), r:size(2)
      factors:sub(1, side, 1, side):copy(a:size(1) >= a:size(2) and r[1] or r[1]:t())
      return x[1], factors
    end,
  },
  trtrs = {
    results = 2,
    operands = 2,
    flags = { "UL", "NT", "NU" },
    run = function(b, a, triangle, form, diagonal)
      local used = diagonal == "U" and a:clone() or a
      if diagonal == "U" then require("gpu.linalg.stacks").diagonal(used:unsqueeze(1)):fill(1) end
      local options = { upper = (triangle == "U") == (form == "N") }
      return linalg.solveTriangular(form == "T" and used:t() or used, columns(b), options),
        a:clone()
    end,
  },
}

---Nothing for a call that Torch7 would refuse, so that it does, in its own words.
---@param call gpu.torch.Decomposition
---@param list any[]
---@return any[]? arguments the operands and the flags, for `run`
---@return boolean? has_results whether the list starts with tensors for the results
local function parse(call, list)
  local tensors = 0
  while handle.inner[list[tensors + 1]] do
    tensors = tensors + 1
  end
  if tensors ~= call.operands and tensors ~= call.operands + call.results then return end
  local a, flags, arguments = handle.inner[list[tensors]], call.flags or {}, {}
  if a:dim() ~= 2 or not (call.any_shape or a:size(1) == a:size(2)) then return end
  if a:dtype() ~= "float32" and a:dtype() ~= "float64" or #list > tensors + #flags then return end
  for i = 1, tensors do
    local tensor = handle.inner[list[i]]
    if tensor:dtype() ~= a:dtype() or tensor:device() ~= a:device() then return end
    if i > tensors - call.operands then
      if tensor:nElement() == 0 or tensor:dim() > 2 or tensor:size(1) ~= a:size(1) then return end
      arguments[#arguments + 1] = handle.alias(tensor)
    end
  end
  -- Any flag may be left out.
  local position = tensors + 1
  for _, letters in ipairs(flags) do
    local given = list[position]
    local fits = given == letters:sub(1, 1) or given == letters:sub(2, 2)
    arguments[#arguments + 1] = fits and given or letters:sub(1, 1)
    position = position + (fits and 1 or 0)
  end
  if position > #list then return arguments, tensors > call.operands end
end

---Scripts expect a singular or indefinite matrix to be refused by the call itself.
---@param call gpu.torch.Decomposition
---@param arguments any[]
---@return gpu.Tensor[]
local function run_and_wait(call, arguments)
  local results = { call.run(unpack(arguments)) }
  gpu.synchronize(arguments[1]:device())
  return results
end

---@param name string
---@param on_host function Torch7's function, on CPU copies
---@return function
return function(name, on_host)
  local call = CALLS[name]
  if not call then return on_host end
  return function(...)
    local list = { ... }
    local arguments, has_results = parse(call, list)
    if not arguments then return on_host(...) end
    local succeeded, results = pcall(run_and_wait, call, arguments)
    if not succeeded then
      error(name .. ": " .. cause(results):gsub("^in earlier work on GPU %d+, ", ""), 2)
    end
    if not results[1] then return on_host(...) end
    for i = 1, call.results do
      local result = handle.wrap(results[i]:contiguous())
      results[i] = has_results and list[i]:resizeAs(result):copy(result) or result
    end
    return unpack(results, 1, call.results)
  end
end
