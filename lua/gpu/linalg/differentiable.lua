-- The functions of gpu.linalg.stacks, with their gradients.
local gpu = require "gpu"
local stacks = require "gpu.linalg.stacks"
local tape = require "gpu.autograd.tape"

local diagonal, substitute = stacks.diagonal, stacks.solveTriangular

local differentiable = {}

---@param a gpu.Tensor
---@return gpu.Tensor
local function t(a) return a:transpose(2, 3) end

---@param a gpu.Tensor
---@return gpu.Tensor
local function symmetric_part(a) return gpu.add(a, t(a)):mul(0.5) end

--- The symmetric matrix with a's lower triangle.
---@param a gpu.Tensor
---@return gpu.Tensor
local function mirrored(a) return gpu.tril(a):add(t(gpu.tril(a, -1))) end

--- a·diag(factors)
---@param a gpu.Tensor
---@param factors gpu.Tensor
---@return gpu.Tensor
local function scale_columns(a, factors) return gpu.cmul(a, factors:unsqueeze(2):expandAs(a)) end

--- Divides entry (i, j) by values[j] + sign·values[i], but takes 0 / 0 for 0: the vectors of equal
--- values turn freely, which does no harm as long as the loss does not depend on that.
---@param a gpu.Tensor
---@param values gpu.Tensor
---@param sign number
---@return gpu.Tensor
local function over_pairs(a, values, sign)
  local across, down = values:unsqueeze(2):expandAs(a), values:unsqueeze(3):expandAs(a)
  return gpu.cdiv(a, gpu.mul(down, sign):add(across)):maskedFill(a:eq(0), 0)
end

---@param a gpu.Tensor
---@return gpu.Tensor
local function less_transpose(a) return gpu.csub(a, t(a)) end

differentiable.solveTriangular = tape.operation(function(a, b, upper)
  local x = substitute(a, b, upper)
  return x, a, x, upper
end, function(g, needs, a, x, upper)
  local of_b = substitute(t(a), g, not upper)
  return needs[1] and (upper and gpu.triu or gpu.tril)(of_b * t(x)):neg() or nil, of_b
end)

differentiable.solve = tape.operation(function(a, b)
  local lu, order = stacks.lu(a)
  local x = stacks.solve(lu, order, b)
  return x, lu, order, x
end, function(g, needs, lu, order, x)
  local of_b = stacks.solveTransposed(lu, order, g)
  return needs[1] and gpu.matmul(of_b, t(x), { alpha = -1 }) or nil, of_b
end)

differentiable.inverse = tape.operation(function(a)
  local inverse = stacks.inverse(a)
  return inverse, inverse
end, function(g, _, inverse) return gpu.matmul(t(inverse) * g, t(inverse), { alpha = -1 }) end)

differentiable.cholesky = tape.operation(function(a)
  local l = stacks.cholesky(a)
  return l, l
end, function(g, _, l)
  local inner = mirrored(t(l) * gpu.tril(g)):mul(0.5)
  return symmetric_part(substitute(t(l), t(substitute(t(l), inner, true)), true))
end)

--- The gradient of factors·log|det a|.
---@param a gpu.Tensor
---@param factors gpu.Tensor
---@return gpu.Tensor
local function scaled_inverse(a, factors)
  return stacks.inverse(t(a)):cmul(factors:unsqueeze(2):unsqueeze(3):expandAs(a))
end

differentiable.slogdet = tape.operation(function(a)
  local sign, log = stacks.determinant(a)
  return sign:clone(), log:clone(), a
end, function(_, g, _, a) return g and scaled_inverse(a, g) end, 2)

differentiable.det = tape.operation(function(a)
  local determinant = select(3, stacks.determinant(a)):clone()
  return determinant, a, determinant
end, function(g, _, a, determinant) return scaled_inverse(a, gpu.cmul(g, determinant)) end)

differentiable.eigh = tape.operation(function(a)
  local values, vectors = stacks.eigh(a)
  return values, vectors, values, vectors
end, function(of_values, of_vectors, _, values, v)
  local inner = of_vectors and over_pairs(less_transpose(t(v) * of_vectors), values, -1):mul(0.5)
    or gpu.zerosLike(v)
  if of_values then diagonal(inner):copy(of_values) end
  return v * inner * t(v)
end, 2)

--- The part of a's columns that lies outside the span of u's, divided by the values.
---@param a gpu.Tensor
---@param u gpu.Tensor
---@param values gpu.Tensor
---@return gpu.Tensor
local function outside(a, u, values)
  return gpu.csub(a, u * (t(u) * a)):cdiv(values:unsqueeze(2):expandAs(a)):maskedFill(a:eq(0), 0)
end

differentiable.svd = tape.operation(function(a)
  local u, values, vt = stacks.svd(a)
  return u, values, vt, u, values, vt
end, function(of_u, of_values, of_vt, _, u, values, vt)
  if not (of_u or of_vt) then return scale_columns(u, of_values) * vt end
  of_u, of_vt = of_u or gpu.zerosLike(u), of_vt or gpu.zerosLike(vt)
  local left, right = less_transpose(t(u) * of_u), less_transpose(vt * t(of_vt))
  local inner = over_pairs(gpu.add(left, right), values, -1)
  inner:add(over_pairs(left:csub(right), values, 1)):mul(0.5)
  if of_values then diagonal(inner):copy(of_values) end
  local gradient, k = u * inner * vt, values:size(2)
  if u:size(2) > k then gradient:add(outside(of_u, u, values) * vt) end
  if vt:size(3) > k then gradient:add(u * t(outside(t(of_vt), t(vt), values))) end
  return gradient
end, 3)

differentiable.qr = tape.operation(function(a)
  local q, r = stacks.qr(a)
  return q, r, q, r
end, function(of_q, of_r, _, q, r)
  of_q, of_r = of_q or gpu.zerosLike(q), of_r and gpu.triu(of_r) or gpu.zerosLike(r)
  local k, further = q:size(3), r:size(3) - q:size(3)
  local function square(x) return x:narrow(3, 1, k) end
  local function rest(x) return x:narrow(3, k + 1, further) end
  -- The further columns of a wide matrix's r are qᵀ times its own.
  if further > 0 then of_q = (q * (rest(r) * t(rest(of_r)))):add(of_q) end
  local inner = mirrored((square(r) * t(square(of_r))):csub(t(of_q) * q))
  local gradient = t(substitute(square(r), t((q * inner):add(of_q)), true))
  return further > 0 and gpu.cat(gradient, q * rest(of_r), 3) or gradient
end, 2)

-- That of a⁺·b, while the rank stays the same.
differentiable.lstsq = tape.operation(function(a, b, rcond)
  local x = stacks.lstsq(a, b, rcond)
  return x, a, b, x, rcond
end, function(g, needs, a, b, x, rcond)
  local of_b = stacks.lstsq(t(a), g, rcond)
  if not needs[1] then return nil, of_b end
  local of_a = gpu.csub(b, a * x) * t(stacks.lstsq(a, of_b, rcond))
  of_a:add(stacks.lstsq(t(a), x, rcond) * t(gpu.csub(g, t(a) * of_b)))
  return of_a:csub(of_b * t(x)), of_b
end)

return differentiable
