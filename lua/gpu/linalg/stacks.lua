-- Linear algebra on stacks: tensors of batch × rows × columns that are checked and not empty.
-- Nothing here has a gradient.
local gpu = require "gpu"
local internal = require("gpu.native").internal

local stacks = { cholesky = internal.cholesky, qr = internal.qr }

local EPSILON = { float32 = 2 ^ -23, float64 = 2 ^ -52 }

---@param a gpu.Tensor
---@return gpu.Tensor
local function t(a) return a:transpose(2, 3) end

---@param a gpu.Tensor
---@return gpu.Tensor # batch × min(rows, columns), a view
function stacks.diagonal(a)
  local sizes = { a:size(1), math.min(a:size(2), a:size(3)) }
  return a.new():set(a, a:storageOffset(), sizes, { a:stride(1), a:stride(2) + a:stride(3) })
end

---@param a gpu.Tensor square
---@return gpu.Tensor
function stacks.identity(a)
  local identity = a.new(a:size(1), a:size(2), a:size(3)):zero()
  stacks.diagonal(identity):fill(1)
  return identity
end

---@param a gpu.Tensor
---@param b gpu.Tensor
---@param upper boolean
---@return gpu.Tensor
function stacks.solveTriangular(a, b, upper)
  return internal.substitute(a, b, upper and "upper" or "lower")
end

--- Refuses a singular matrix.
---@param a gpu.Tensor
---@return gpu.Tensor lu
---@return gpu.Tensor order batch × n × 1: the row of a that each row of l·u is
function stacks.lu(a)
  local lu, pivots = internal.lu(a)
  return lu, internal.luOrder(lu, pivots):unsqueeze(3)
end

---@param lu gpu.Tensor
---@param order gpu.Tensor
---@param b gpu.Tensor
---@return gpu.Tensor # a⁻¹·b
function stacks.solve(lu, order, b)
  return internal.substitute(lu, b:gather(2, order:expandAs(b)), "lu")
end

---@param lu gpu.Tensor
---@param order gpu.Tensor
---@param b gpu.Tensor
---@return gpu.Tensor # a⁻ᵀ·b
function stacks.solveTransposed(lu, order, b)
  local y = internal.substitute(t(lu), b, "transposed lu")
  return y.new(y:size()):scatter(2, order:expandAs(y), y)
end

---@param a gpu.Tensor
---@return gpu.Tensor
function stacks.inverse(a)
  local lu, order = stacks.lu(a)
  return internal.substitute(lu, a.new(a:size()):zero():scatter(3, order, 1), "lu")
end

---@param a gpu.Tensor
---@return gpu.Tensor sign, gpu.Tensor log, gpu.Tensor determinant
function stacks.determinant(a)
  local parts = internal.luDeterminant(internal.lu(a))
  return parts:select(1, 1), parts:select(1, 2), parts:select(1, 3)
end

---@param a gpu.Tensor
---@return gpu.Tensor values, gpu.Tensor vectors
function stacks.eigh(a)
  local values, vt = internal.eigh(a)
  return values, t(vt):contiguous()
end

--- The singular values of a square matrix, and its right vectors, as rows, from a symmetric matrix.
---@param a gpu.Tensor
---@return gpu.Tensor values, gpu.Tensor vt
local function right_singular(a)
  local n = a:size(2)
  if a:dtype() == "float32" then -- float64 has the digits that squaring costs
    local wide = a:double()
    local squares, vt = internal.eigh(t(wide) * wide)
    return squares:flip(2):cmax(0):sqrt():float(), vt:float():flip(2)
  end
  -- The eigenvalues of [0 aᵀ; a 0] are ±s, and its eigenvectors [v; ±u]. Where s is tiny, the two
  -- mix, and v's are no longer orthogonal.
  local augmented = a.new(a:size(1), 2 * n, 2 * n):zero()
  augmented:narrow(2, n + 1, n):narrow(3, 1, n):copy(a)
  local values, vt = internal.eigh(augmented)
  local v = internal.qr(t(vt:narrow(2, n + 1, n):narrow(3, 1, n):flip(2)))
  return values:narrow(2, n + 1, n):flip(2):cmax(0), t(v):contiguous()
end

---@param a gpu.Tensor
---@return gpu.Tensor u, gpu.Tensor values, gpu.Tensor vt
local function square_svd(a)
  local u, values, vt = internal.svd(a)
  if u then return u, values, vt end
  values, vt = right_singular(a)
  -- Unlike a·v / s, this is orthogonal whatever the rank.
  local q, r = internal.qr(a * t(vt))
  local signs = stacks.diagonal(r):ge(0):to(a:dtype()):mul(2):csub(1)
  return q:cmul(signs:unsqueeze(2):expandAs(q)), values, vt
end

---@param a gpu.Tensor
---@return gpu.Tensor u, gpu.Tensor values, gpu.Tensor vt
function stacks.svd(a)
  local rows, columns = a:size(2), a:size(3)
  if rows == columns then return square_svd(a) end
  local q, r = internal.qr(rows > columns and a or t(a))
  local u, values, vt = square_svd(r)
  if rows > columns then return q * u, values, vt end
  return t(vt):contiguous(), values, t(u) * t(q)
end

--- Whether no singular value is under `rcond` times the largest, by a bound. This waits.
---@param r gpu.Tensor upper triangles
---@param rcond number
---@return boolean
local function has_full_rank(r, rcond)
  local batch = r:size(1)
  local inverse = internal.substitute(r, stacks.identity(r), "unchecked upper")
  local bounds = r:view(batch, -1):norm(2, 2):cmul(inverse:view(batch, -1):norm(2, 2))
  return bounds:max() * rcond < 1 -- false for a NaN
end

--- The shortest x that brings r·x, or rᵀ·x, nearest to b.
---@param r gpu.Tensor upper triangles
---@param transposed boolean
---@param b gpu.Tensor
---@param rcond number
---@return gpu.Tensor
local function solve_nearest(r, transposed, b, rcond)
  local triangle = transposed and t(r) or r
  if not internal.isRecording() and has_full_rank(r, rcond) then
    return stacks.solveTriangular(triangle, b, not transposed)
  end
  local u, values, vt = square_svd(triangle)
  local dropped = values:le(gpu.mul(values:narrow(2, 1, 1), rcond):expandAs(values))
  local scaled = t(u) * b
  scaled:cdiv(values:maskedFill(dropped, math.huge):unsqueeze(3):expandAs(scaled))
  return t(vt) * scaled
end

---@param a gpu.Tensor
---@param b gpu.Tensor
---@param rcond number?
---@return gpu.Tensor x
---@return gpu.Tensor r the triangle of a, or of aᵀ if that is the taller
function stacks.lstsq(a, b, rcond)
  local rows, columns, dtype = a:size(2), a:size(3), a:dtype()
  local longer = math.max(rows, columns)
  -- NumPy's rule, which it applies to float64 alone, would leave float32 few digits.
  rcond = rcond or EPSILON[dtype] * (dtype == "float64" and longer or 2 * math.sqrt(longer))
  if rows >= columns then
    local projected, r = internal.qr(a, b)
    return solve_nearest(r, false, projected, rcond), r
  end
  local q, r = internal.qr(t(a))
  return q * solve_nearest(r, true, b, rcond), r
end

return stacks
