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

---@param a gpu.Tensor contiguous
---@return gpu.Tensor # batch × 1: each matrix's Frobenius norm
local function norms(a) return a:view(a:size(1), -1):norm(2, 2) end

--- Numbers from −1 to 1 with no pattern, which leave the user's random numbers alone.
---@param model gpu.Tensor
---@param rows integer
---@param columns integer
---@return gpu.Tensor
local function scattered(model, rows, columns)
  local counting = gpu.range(1, rows * columns, { dtype = "float64", device = model:device() })
  return counting:pow(2):sin():to(model:dtype()):view(rows, columns)
end

--- Whether a few probes find vt·vtᵀ within `margin`·n·ε of the identity. This waits.
---@param vt gpu.Tensor
---@param margin number
---@return boolean
local function is_orthogonal(vt, margin)
  local n = vt:size(2)
  local probes = scattered(vt, n, 4) -- whose squares sum to about 2 in a row
  local errors = norms((vt * (t(vt) * probes)):csub(probes))
  return errors:max() <= 2 ^ 0.5 * margin * n * EPSILON[vt:dtype()]
end

--- cuSOLVER's reflections go wrong, unreported, where a column's squares underflow: in a matrix of
--- ones, say, or in a narrow Gaussian kernel. Noise of the size of rounding keeps them from that.
---@param a gpu.Tensor
---@return gpu.Tensor values, gpu.Tensor vt
local function eigen_rows(a)
  local values, vt, by_cusolver = internal.eigh(a)
  if not by_cusolver or is_orthogonal(vt, 4) then return values, vt end
  local lower, n = gpu.tril(a), a:size(2)
  local peaks = gpu.abs(lower):view(a:size(1), -1):max(2)
  lower:cdiv(peaks:eq(0):to(a:dtype()):add(peaks):unsqueeze(3):expandAs(a))
  local noise = gpu.abs(lower):add(1 / n):cmul(scattered(a, n, n):expandAs(a))
  values, vt = internal.eigh(noise:mul(2 * EPSILON[a:dtype()]):add(lower))
  if not is_orthogonal(vt, 30) then error("cuSOLVER's eigenvectors did not converge", 0) end
  return values:cmul(peaks:expandAs(values)), vt
end

---@param a gpu.Tensor
---@return gpu.Tensor values, gpu.Tensor vectors
function stacks.eigh(a)
  local values, vt = eigen_rows(a)
  return values, t(vt):contiguous()
end

--- The singular values of a square matrix, and its right vectors, as rows, from a symmetric matrix.
---@param a gpu.Tensor
---@return gpu.Tensor values, gpu.Tensor vt
local function right_singular(a)
  local n = a:size(2)
  if a:dtype() == "float32" then -- float64 has the digits that squaring costs
    local wide = a:double()
    local squares, vt = eigen_rows(t(wide) * wide)
    return squares:flip(2):cmax(0):sqrt():float(), vt:float():flip(2)
  end
  -- The eigenvalues of [0 aᵀ; a 0] are ±s, and its eigenvectors [v; ±u]. Where s is tiny, the two
  -- mix, and v's are no longer orthogonal.
  local augmented = a.new(a:size(1), 2 * n, 2 * n):zero()
  augmented:narrow(2, n + 1, n):narrow(3, 1, n):copy(a)
  local values, vt = eigen_rows(augmented)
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

--- aᵀ·a, for each matrix scaled to a norm of 1.
---@param a gpu.Tensor
---@return gpu.Tensor
local function squared(a)
  local scaled = gpu.cdiv(a, norms(a):unsqueeze(3):expandAs(a))
  return t(scaled) * scaled
end

--- Whether no singular value is under `rcond` times the largest. The norms of r and of its inverse
--- bound their ratio, and those of their powers do so ever more closely. This waits.
---@param r gpu.Tensor upper triangles
---@param rcond number
---@return boolean
local function has_full_rank(r, rcond)
  local inverse = internal.substitute(r, stacks.identity(r), "unchecked upper")
  local bounds = norms(r):cmul(norms(inverse))
  for squarings = 1, 3 do
    local worst = bounds:max() * rcond -- NaN if a matrix has no inverse
    if not (worst >= 1 and worst < r:size(2)) then return worst < 1 end
    r, inverse = squared(r), squared(inverse)
    bounds:cmul(norms(r):cmul(norms(inverse)):pow(0.5 ^ squarings))
  end
  return bounds:max() * rcond < 1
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
