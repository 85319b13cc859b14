local autograd = require "spec.autograd.support"
local gpu = require "gpu"
local matrices = require "spec.linalg.support"
local support = require "spec.support"

local linalg, normal, t = gpu.linalg, matrices.normal, matrices.t

local function square(...)
  local a = normal(...)
  return a:add(matrices.eye(a:size(a:dim())):mul(5)):flip(a:dim())
end
local function triangle(...) return matrices.positive(normal(...)) end

-- All the results as one, in which the signs of vectors do not show.
local function squares(...)
  local parts = {}
  for i, result in ipairs { ... } do
    parts[i] = gpu.cmul(result, result):flatten()
  end
  return gpu.cat(parts, 1)
end

support.each_device("the gradients of gpu.linalg", function()
  before_each(function() gpu.manualSeed(21) end)

  it("of solve and solveTriangular agree with finite differences", function()
    local function upper(a, b) return linalg.solveTriangular(a, b, { upper = true }) end
    for _, sizes in ipairs {
      { { 4, 4 }, { 4 } },
      { { 2, 4, 4 }, { 2, 4, 3 } },
      { { 4, 4 }, { 3, 4, 2 } },
      { { 2, 1, 3, 3 }, { 4, 3, 1 } },
      { { 140, 140 }, { 140, 2 } },
    } do
      local a, b = sizes[1], normal(support.unpack(sizes[2]))
      autograd.check(linalg.solve, { triangle(support.unpack(a)):flip(#a), b }, "solve")
      autograd.check(linalg.solveTriangular, { triangle(support.unpack(a)), b }, "lower")
      autograd.check(upper, { triangle(support.unpack(a)), b }, "upper")
    end
  end)

  it("of inverse, det and slogdet agree with finite differences", function()
    for _, a in ipairs { square(1, 1), square(4, 4), square(2, 3, 3, 3) } do
      autograd.check(linalg.inverse, { a }, "inverse")
      autograd.check(linalg.det, { a }, "det")
      autograd.check(function(x) return (select(2, linalg.slogdet(x))) end, { a }, "slogdet")
    end
    local of_sign = gpu.grad(function(x) return (linalg.slogdet(x)) end)(square(2, 2))
    support.same({ { 0, 0 }, { 0, 0 } }, of_sign)
  end)

  it("of cholesky and eigh agree with them for a symmetric matrix, and are symmetric", function()
    for _, a in ipairs { triangle(4, 4), triangle(2, 5, 5) } do
      for label, fn in pairs {
        cholesky = linalg.cholesky,
        eigh = function(x) return squares(linalg.eigh(x)) end,
        eigenvalues = function(x) return (linalg.eigh(x)) end,
      } do
        autograd.check(function(x) return fn(gpu.add(x, t(x))) end, { a }, label)
        local gradient = gpu.grad(function(x) return gpu.sin(fn(x)):sum() end)(a)
        support.same(t(gradient), gradient, 1e-12, label)
      end
    end
  end)

  it("of qr, svd and lstsq agree with finite differences, in any shape", function()
    for _, a in ipairs { square(4, 4), normal(6, 3), normal(2, 3, 5) } do
      for name, count in pairs { qr = 2, svd = 3 } do
        autograd.check(function(x) return squares(linalg[name](x)) end, { a }, name)
        for i = 1, count do
          local function one(x) return squares((select(i, linalg[name](x)))) end
          autograd.check(one, { a }, name .. "'s result " .. i)
        end
      end
      autograd.check(linalg.lstsq, { a, normal(a:size(a:dim() - 1), 2) }, "lstsq")
    end
    local function of_low_rank(left, right, b)
      return linalg.lstsq(left * right, b, { rcond = 1e-9 })
    end
    autograd.check(of_low_rank, { normal(6, 2), normal(2, 4), normal(6) }, "lstsq of rank 2")
  end)

  it("of equal eigenvalues and singular values are finite", function()
    local identity = matrices.eye(3)
    support.same(identity, gpu.grad(function(x) return linalg.eigh(x):sum() end)(identity), 1e-14)
    local function nuclear_norm(x) return select(2, linalg.svd(x)):sum() end
    support.same(identity, gpu.grad(nuclear_norm)(identity), 1e-14)
  end)

  it("of a singular matrix's determinant is an error", function()
    support.fails(function()
      gpu.grad(linalg.det)(gpu.ones(2, 2))
      gpu.synchronize()
    end, "singular")
  end)

  it("through an empty problem are zeros", function()
    local function loss(a) return linalg.solve(a, gpu.zeros(2, 0)):sum() end
    support.same({ { 0, 0 }, { 0, 0 } }, (gpu.grad(loss)(gpu.eye(2))))
  end)

  it("are the same under autocast, and when replayed", function()
    local function loss(a)
      local _, values = linalg.svd(linalg.lstsq(a, linalg.inverse(a:narrow(2, 1, 3))))
      return values:sum()
    end
    local a = normal(3, 5):float()
    local expected = gpu.grad(loss)(a)
    support.same(expected, (gpu.grad(function(x) return gpu.autocast("bfloat16", loss, x) end)(a)))
    support.same(loss(a), gpu.autocast("bfloat16", loss, a))
    local replay, recorded = gpu.capture(gpu.grad(loss), a)
    replay()
    support.same(expected, recorded, 1e-4)
  end)
end)
