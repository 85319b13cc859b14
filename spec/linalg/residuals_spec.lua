local gpu = require "gpu"
local matrices = require "spec.linalg.support"
local support = require "spec.support"

local call, normal, small, t = matrices.call, matrices.normal, matrices.small, matrices.t

local function last(a) return a:size(a:dim()) end
local function right_sides(a, count)
  local sizes = a:size()
  sizes[#sizes] = count
  return gpu.randn(sizes, { dtype = a:dtype() })
end
local function check_solution(a, x, b, dtype, label)
  local batch = a:nElement() / last(a) ^ 2
  small(a * x - b, a:norm() * x:norm() / batch ^ 0.5, dtype, label .. ": a·x − b")
end
local function check_order(values, sign, label)
  local d, n = values:dim(), last(values)
  local steps = n > 1 and values:narrow(d, 2, n - 1) - values:narrow(d, 1, n - 1)
  assert.is_true(not steps or steps:mul(sign):min() >= 0, label .. ": the values are out of order")
end

-- Each takes any matrix that suits it, as it is and in float64.
local checks = {}

function checks.solve(given, a, label)
  for _, count in ipairs { 1, 5, 70 } do
    local b = right_sides(given, count)
    check_solution(a, call("solve", given, b), b:double(), given:dtype(), label)
  end
end

function checks.inverse(given, a, label)
  check_solution(a, call("inverse", given), matrices.eye(last(a)), given:dtype(), label)
end

function checks.solveTriangular(given, a, label)
  for triangle, upper in pairs { [gpu.tril] = false, [gpu.triu] = true } do
    for _, count in ipairs { 1, 3, 37 } do
      local b = right_sides(given, count)
      local x = call("solveTriangular", given, b, { upper = upper })
      check_solution(triangle(a), x, b:double(), given:dtype(), label)
    end
  end
end

function checks.cholesky(given, a, label)
  local l = call("cholesky", given)
  assert.is_true(l:equal(gpu.tril(l)), label)
  small((l * t(l) - a):tril(), a:norm(), given:dtype(), label .. ": l·lᵀ − a")
end

function checks.qr(given, a, label)
  local q, r = call("qr", given)
  assert.is_true(r:equal(gpu.triu(r)), label)
  assert.equal(math.min(last(a), last(t(a))), last(q))
  matrices.orthonormal(q, given:dtype(), label)
  small(q * r - a, a:norm(), given:dtype(), label .. ": q·r − a")
end

function checks.eigh(given, a, label)
  local values, v = call("eigh", given)
  check_order(values, 1, label)
  matrices.orthonormal(v, given:dtype(), label)
  small(a * v - matrices.scaled(v, values), a:norm(), given:dtype(), label .. ": a·v − v·w")
end

function checks.svd(given, a, label)
  local u, values, vt = call("svd", given)
  check_order(values, -1, label)
  assert.is_true(values:min() >= 0, label)
  matrices.orthonormal(u, given:dtype(), label .. ", u")
  matrices.orthonormal(t(vt), given:dtype(), label .. ", v")
  small(matrices.scaled(u, values) * vt - a, a:norm(), given:dtype(), label .. ": u·s·vt − a")
end

function checks.lstsq(given, a, label)
  local b = right_sides(given, 3)
  local x = call("lstsq", given, b)
  local scale = a:norm() * (a:norm() * x:norm() + b:norm())
  small(t(a) * (a * x - b:double()), scale, given:dtype(), label .. ": aᵀ(a·x − b)")
end

local function same(a) return a end
local PREPARE = {
  cholesky = matrices.positive,
  solveTriangular = function(a) return gpu.div(a, last(a)):add(matrices.eye(last(a)):mul(4)) end,
  eigh = function(a) return gpu.add(a, t(a)) end,
}
local TAKES_ANY_SHAPE = { qr = true, svd = true, lstsq = true }
local NAMES = { "solve", "inverse", "solveTriangular", "cholesky", "qr", "eigh", "svd", "lstsq" }

-- The same matrices in other memory.
local LAYOUTS = {
  function(a) return t(t(a):contiguous()) end,
  function(a) return gpu.cat({ a, a, a }, a:dim()):narrow(a:dim(), 2, last(a)):copy(a) end,
  function(a) return gpu.stack({ a, a }, a:dim() + 1):select(a:dim() + 1, 2) end,
}

for _, name in ipairs(NAMES) do
  support.each_device("linalg." .. name .. " leaves small residuals", function(device)
    local is_fast = device.kind == "cuda"
    before_each(function() gpu.manualSeed(21) end)

    local function check(a, label, layout)
      label = ("%s %s"):format(table.concat(a:size(), "x"), label or "")
      for _, dtype in ipairs(matrices.dtypes) do
        local given = (layout or same)(a:to(dtype))
        checks[name](given, given:double(), label .. " " .. dtype)
      end
    end
    local function check_normal(sizes, layout)
      check((PREPARE[name] or same)(normal(support.unpack(sizes))), nil, layout)
    end

    it("on either side of each size at which the method changes", function()
      local sizes = { 1, 2, 3, 7, 9, 16, 17, 31, 32, 33, 63, 64, 65, 97, 128, 129, 161 }
      for _, n in ipairs(support.sanitized and { 1, 2, 33, 129 } or sizes) do
        check_normal { n, n }
      end
    end)

    it("on large matrices", function()
      if support.sanitized then return pending "smaller ones make the same accesses" end
      local is_slow = name == "svd" or name == "eigh"
      for _, n in ipairs(is_fast and (is_slow and { 600 } or { 520, 1100, 2500 }) or { 270 }) do
        check_normal { n, n }
      end
    end)

    it("on batches", function()
      for _, sizes in ipairs {
        { 301, 3, 3 },
        { 2, 3, 10, 10 },
        { 1, 5, 5 },
        { 50, 13, 13 },
        { 300, 20, 20 },
        { 70, 40, 40 },
        { 3, 140, 140 },
      } do
        check_normal(sizes)
      end
      if is_fast and name ~= "svd" and name ~= "eigh" then check_normal { 70, 1030, 1030 } end
    end)

    it("in any layout", function()
      for _, layout in ipairs(LAYOUTS) do
        check_normal({ 2, 6, 6 }, layout)
        check_normal({ 135, 135 }, layout)
      end
      check_normal({ 1, 9, 9 }, function(a) return a:expand(4, 9, 9) end)
    end)

    it("on ill-conditioned matrices", function()
      for _, n in ipairs { 6, 50, not support.sanitized and 150 or nil } do
        for dtype, condition in pairs { float32 = 1e5, float64 = 1e13 } do
          local a = matrices.conditioned(n, n, name == "cholesky" and condition ^ 0.5 or condition)
          if name == "cholesky" or name == "eigh" then a = a * t(a) end
          local given = a:to(dtype)
          if name == "solveTriangular" then
            local r = select(2, gpu.linalg.qr(given))
            given = gpu.triu(r, 1):add(t(r))
          end
          if name == "eigh" then given = gpu.add(given, t(given)) end
          checks[name](given, given:double(), ("%d %s"):format(n, dtype))
        end
      end
    end)

    it("on matrices whose squares are out of float32's range", function()
      for _, scale in ipairs { 1e-25, 1e25 } do
        for _, n in ipairs { 5, 70 } do
          check((PREPARE[name] or same)(normal(n, n)):mul(scale), tostring(scale))
        end
      end
    end)

    if name == "cholesky" or name == "solve" then
      it("on matrices at the top of float32's range", function()
        for _, n in ipairs { 3, 20 } do
          local a = matrices.positive(normal(n, n))
          local given = a:mul(3e38 / a:max()):float()
          if name == "cholesky" then
            checks.cholesky(given, given:double(), tostring(n))
          else
            support.same(
              matrices.eye(n):narrow(2, 1, 1),
              call("solve", given, given:narrow(2, 1, 1)),
              1e-5
            )
          end
        end
      end)
    end

    if TAKES_ANY_SHAPE[name] then
      it("on tall and wide matrices", function()
        local shapes =
          { { 5, 1 }, { 9, 4 }, { 6, 40, 3 }, { 100, 33 }, { 2, 300, 140 }, { 1500, 40 } }
        for _, sizes in
          ipairs(is_fast and { { 20, 6000, 35 }, { 30000, 35 }, { 300000, 35 } } or {})
        do
          shapes[#shapes + 1] = sizes
        end
        for _, sizes in ipairs(shapes) do
          local a = normal(support.unpack(sizes))
          check(a)
          check(t(a))
        end
      end)
    end

    if TAKES_ANY_SHAPE[name] or name == "eigh" then
      it("on matrices with parts whose squares underflow", function()
        for dtype, tiny in pairs { float32 = 3e-23, float64 = 2e-162 } do
          for _, n in ipairs { 20, 77 } do
            local noise = (PREPARE[name] or same)(normal(3, n, n)):mul(tiny)
            noise[1]:add(matrices.eye(n))
            noise[2][1][1], noise[3] = 1, 0
            local given = noise:to(dtype)
            checks[name](given, given:double(), ("%d %s"):format(n, dtype))
          end
        end
      end)

      it("on matrices of low rank, and with equal values", function()
        for _, n in ipairs { 2, 5, 24, 64, 66, 90 } do
          local shift = gpu.diag(gpu.ones(n - 1, { dtype = "float64" }), 1)
          local cycle = shift:clone()
          cycle[n][1] = 1
          for label, a in pairs {
            zeros = matrices.eye(n):zero(),
            ones = matrices.eye(n):fill(1),
            identity = matrices.eye(n),
            orthogonal = matrices.conditioned(n, n, 1),
            shift = shift,
            cycle = cycle,
            ["rank 2"] = normal(n, 2):round() * normal(2, n):round(),
          } do
            check((PREPARE[name] or same)(a), label)
          end
        end
      end)
    end
  end)
end

describe("what is built on cuSOLVER, with LAPACK in its place,", function()
  local internal = require("gpu.native").internal
  local real_eigh, real_svd, is_spoilt = internal.eigh, internal.svd, nil

  before_each(function()
    gpu.use "cpu"
    gpu.manualSeed(21)
    local calls = 0
    internal.svd = function() end
    internal.eigh = function(a)
      local values, vt = real_eigh(a)
      calls = calls + 1
      if is_spoilt(calls) then vt[-1][1]:mul(1.001) end
      return values, vt, true
    end
  end)
  after_each(function()
    internal.eigh, internal.svd = real_eigh, real_svd
  end)

  it("finds singular vectors from eigenvectors, whatever the rank", function()
    is_spoilt = function() return false end
    for _, a in ipairs {
      normal(2, 30, 30),
      (matrices.conditioned(40, 25, 1e20)),
      normal(20, 2) * normal(2, 30),
    } do
      for _, dtype in ipairs(matrices.dtypes) do
        checks.svd(a:to(dtype), a:to(dtype):double(), dtype)
      end
    end
  end)

  it("finds eigenvectors again if they are not orthogonal", function()
    is_spoilt = function(call_number) return call_number % 2 == 1 end
    local a = PREPARE.eigh(normal(3, 30, 30)):mul(1e-15)
    a[1]:zero()
    for _, dtype in ipairs(matrices.dtypes) do
      checks.eigh(a:to(dtype), a:to(dtype):double(), dtype)
    end
  end)

  it("gives up with an error if they still are not", function()
    is_spoilt = function() return true end
    support.fails(function() gpu.linalg.eigh(gpu.eye(30)) end, "linalg.eigh", "did not converge")
  end)
end)
