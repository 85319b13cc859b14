local gpu = require "gpu"
local matrices = require "spec.linalg.support"
local support = require "spec.support"

local linalg, same = gpu.linalg, support.same
local eye, normal, t = matrices.eye, matrices.normal, matrices.t

local SOLVERS = { solve = true, solveTriangular = true, lstsq = true }

local function double(values) return gpu.tensor(values, { dtype = "float64" }) end

-- Calls a function with a right side if it takes one.
local function apply(name, a)
  if not SOLVERS[name] then return linalg[name](a) end
  return linalg[name](a, gpu.ones(a:size(a:dim() - 1), 2, { dtype = a:dtype() }))
end

-- The error comes from the call or from the next wait, and leaves the device usable.
local function refused(name, a, ...)
  support.fails(function()
    apply(name, a)
    gpu.synchronize()
  end, ...)
  gpu.synchronize()
end

describe("gpu.linalg", function()
  it("loads none of its code, and no library, before it is used", function()
    local script = [[
      assert(gpu.linalg.solve and not package.loaded["gpu.linalg"])
      local maps = io.open("/proc/self/maps"):read "*a"
      assert(not maps:find "cusolver" and not maps:find "openblas")]]
    assert.same({ "", 0 }, { support.run_lua(script) })
  end)

  it("has the functions of its module, each annotated, in the manual and timed", function()
    for name in pairs(require "gpu.linalg") do
      assert.is_function(linalg[name], name)
      for _, path in ipairs {
        "lua/gpu/meta/linalg.lua",
        "docs/linalg.md",
        "bench/operations/cases.lua",
      } do
        local file = assert(io.open(path))
        assert.is_truthy(file:read("*a"):find("[.`]" .. name .. "%("), name .. " in " .. path)
        file:close()
      end
    end
  end)

  it("gives the same bits with any number of threads", function()
    local script = support.quote [[
      local gpu = require "gpu"
      gpu.use "cpu" gpu.manualSeed(1)
      local a, linalg = gpu.randn(2, 300, 300), gpu.linalg
      local gram = (a * a:transpose(2, 3)):add(gpu.eye(300))
      for _, name in ipairs { "inverse", "cholesky", "qr", "eigh" } do
        print(("%.17g"):format(linalg[name](gram):double():abs():sum()))
      end]]
    local function run(threads)
      local command = "OMP_NUM_THREADS=%d OPENBLAS_NUM_THREADS=%d %s -e %s"
      return {
        support.shell(command:format(threads, threads, support.quote(support.interpreter), script)),
      }
    end
    local alone = run(1)
    assert.equal(0, alone[2], alone[1])
    assert.same(alone, run(3))
  end)
end)

support.each_device("gpu.linalg", function(device)
  before_each(function() gpu.manualSeed(21) end)

  it("gives the textbook's answers", function()
    local a = double { { 4, 12, -16 }, { 12, 37, -43 }, { -16, -43, 98 } }
    same({ { 2, 0, 0 }, { 6, 1, 0 }, { -8, 5, 3 } }, linalg.cholesky(a))
    same({ 1, 2, 3 }, linalg.solve(a, a * double { 1, 2, 3 }), 1e-11)
    same({ { -2, 1 }, { 1.5, -0.5 } }, linalg.inverse(double { { 1, 2 }, { 3, 4 } }), 1e-15)
    same({ 1, 3 }, linalg.eigh(double { { 2, 1 }, { 1, 2 } }), 1e-15)
    same({ 5, 3 }, select(2, linalg.svd(double { { 3, 2, 2 }, { 2, 3, -2 } })), 1e-15)
    same({ { -5, -2.2 }, { 0, 0.4 } }, select(2, linalg.qr(double { { 3, 1 }, { 4, 2 } })), 1e-15)
    same(
      { 3.5, 1.4 },
      linalg.lstsq(double { { 1, 1 }, { 1, 2 }, { 1, 3 }, { 1, 4 } }, double { 6, 5, 7, 10 }),
      1e-14
    )
  end)

  it("finds determinants: numbers for a matrix, and tensors for a batch", function()
    same(-2, linalg.det(double { { 1, 2 }, { 3, 4 } }), 1e-15)
    same({ -1, math.log(2) }, { linalg.slogdet(double { { 1, 2 }, { 3, 4 } }) }, 1e-15)
    local batch =
      double { { { { 0, 3 }, { 2, 0 } }, { { 1, 2 }, { 2, 4 } }, { { 2, 0 }, { 0, 4 } } } }
    same({ { -6, 0, 8 } }, linalg.det(batch))
    same(
      { { { -1, 0, 1 } }, { { math.log(6), -math.huge, math.log(8) } } },
      { linalg.slogdet(batch) },
      1e-15
    )
    assert.is_number(linalg.det(batch[1][1]))
  end)

  it("finds the determinants of large matrices, beyond the dtype's range", function()
    for _, n in ipairs { 9, 40, 300 } do
      local a, values = matrices.conditioned(n, n, 100) -- six reflections, so its sign is 1
      local log = values:log():sum() + n * math.log(1e20)
      for dtype, tolerance in pairs { float32 = 1e-6, float64 = 1e-13 } do
        same({ 1, log }, { linalg.slogdet((a * 1e20):to(dtype)) }, tolerance)
        local turned = gpu.cat(a:narrow(1, 2, n - 1), a:narrow(1, 1, 1), 1):to(dtype)
        assert.equal(n % 2 == 0 and -1 or 1, (linalg.slogdet(turned)))
      end
    end
    same(1, linalg.det(gpu.diag(gpu.tensor { 1e30, 1e30, 1e-30, 1e-30 })), 1e-6)
  end)

  it("reads only the triangle that it should", function()
    for _, n in ipairs { 5, 140 } do
      local a, b = matrices.positive(normal(n, n)), normal(n, 2)
      local spoilt = a:clone():maskedFill(gpu.ones(n, n):triu(1):ne(0), 0 / 0)
      same(linalg.cholesky(a), linalg.cholesky(spoilt))
      same({ linalg.eigh(a) }, { linalg.eigh(spoilt) })
      same(linalg.solveTriangular(a, b), linalg.solveTriangular(spoilt, b))
      local upper = { upper = true }
      same(linalg.solveTriangular(t(a), b, upper), linalg.solveTriangular(t(spoilt), b, upper))
    end
  end)

  it("broadcasts the batches of a and b, and takes a b of one dimension as a vector", function()
    for name in pairs(SOLVERS) do
      local solve, a, b = linalg[name], matrices.positive(normal(2, 1, 4, 4)), normal(3, 4, 5)
      local x = solve(a, b)
      assert.same({ 2, 3, 4, 5 }, x:size())
      same(solve(a[2][1], b[3]), x[2][3], 1e-12)
      same(x[2], solve(a[2][1], b), 1e-12)
      same(x:narrow(1, 2, 1), solve(a:narrow(1, 2, 1), b), 1e-12)
      same(x:narrow(2, 1, 1):select(4, 2), solve(a, b[1]:select(2, 2)), 1e-12)
    end
  end)

  it("gives lstsq's shortest solution, whatever the shape and rank", function()
    for _, sizes in ipairs {
      { 8, 3, 2 },
      { 3, 8, 3 },
      { 3, 8, 1 },
      { 6, 6, 4 },
      { 200, 90, 70 },
      { 80, 130, 50 },
    } do
      local rows, columns, rank = support.unpack(sizes)
      local left, right = linalg.qr(normal(rows, rank)), linalg.qr(normal(columns, rank))
      local values, b = normal(rank):uniform(1, 9), normal(rows, 2)
      local a = matrices.scaled(left, values) * t(right)
      local expected = matrices.scaled(right, values:cinv()) * (t(left) * b)
      same(expected, linalg.lstsq(a, b), 1e-12)
      same(expected, linalg.lstsq(a:float(), b:float()), 1e-4)
    end
    local mixed = gpu.stack { gpu.eye(3, 2), gpu.zeros(3, 2), gpu.eye(3, 2) }
    same({ { 1, 1 }, { 0, 0 }, { 1, 1 } }, linalg.lstsq(mixed, gpu.ones(3)), 1e-6)
    local a, b = gpu.diag(double { 1, 1e-3 }), double { 1, 1 }
    same({ 1, 1000 }, linalg.lstsq(a, b), 1e-14)
    same({ 1, 0 }, linalg.lstsq(a, b, { rcond = 0.01 }), 1e-14)
  end)

  it("drops just the singular values under rcond, however near to it they lie", function()
    local a, values = matrices.conditioned(40, 30, 100)
    local b, lowest = normal(40), values[30]
    local function kept(rcond) return (linalg.lstsq(a, a, { rcond = rcond }):trace()) end
    same({ 30, 30, 29 }, { kept(0.4 * lowest), kept(0.99 * lowest), kept(1.01 * lowest) }, 1e-10)
    -- A closer bound spares this the SVD, whose bits would differ.
    same(linalg.lstsq(a, b), linalg.lstsq(a, b, { rcond = 0.7 * lowest }))
  end)

  it("takes empty matrices and batches", function()
    local function sizes(...)
      local list = {}
      for i, result in ipairs { ... } do
        list[i] = table.concat(result:size(), "x")
      end
      return table.concat(list, " ")
    end
    local none, tall = gpu.zeros(0, 3, 3), gpu.zeros(4, 0)
    assert.equal("0x3x3 0x3x3", sizes(linalg.inverse(none), linalg.cholesky(none)))
    assert.equal("0x3 0x3x3", sizes(linalg.eigh(none)))
    assert.equal("0 0 0", sizes(linalg.det(none), linalg.slogdet(none)))
    assert.equal("4x0 0x0", sizes(linalg.qr(tall)))
    assert.equal("0x0 0 0x4", sizes(linalg.svd(t(tall))))
    assert.equal(
      "0x3 3x0",
      sizes(linalg.solve(none, gpu.ones(3)), linalg.solve(gpu.eye(3), gpu.zeros(3, 0)))
    )
    same({ 0, 0, 0, 0 }, linalg.lstsq(t(tall), gpu.zeros(0)))
    assert.same({ 1, 1, 0 }, { linalg.det(gpu.zeros(0, 0)), linalg.slogdet(gpu.zeros(0, 0)) })
    same({ 1, 1 }, linalg.det(gpu.zeros(2, 0, 0)))
  end)

  it("refuses a singular matrix, also one that rounding leaves a tiny pivot", function()
    for _, dtype in ipairs(matrices.dtypes) do
      local low_rank = normal(150, 70) * normal(70, 150)
      local counting = gpu.range(1, 9):view(3, 3):double()
      for _, a in ipairs {
        counting,
        counting / 10,
        gpu.zeros(1, 1),
        gpu.ones(70, 70),
        low_rank,
      } do
        refused("solve", a:to(dtype), "the matrix is singular")
        refused("inverse", a:to(dtype), "the matrix is singular")
      end
      local triangle = eye(200):to(dtype)
      triangle[170][170] = 0
      refused("solveTriangular", triangle, "the matrix is singular")
    end
  end)

  it("refuses a matrix that lacks only one in rank, and accepts one that nearly does", function()
    local function accepts(a)
      return (
        pcall(
          function() return linalg.solve(a, gpu.ones(a:size(1), { dtype = a:dtype() })):sum() end
        )
      )
    end
    for _, dtype in ipairs(matrices.dtypes) do
      for _, n in ipairs { 4, 12, 50, 200 } do
        local twins, dependent = normal(n, n), normal(n, n)
        twins[n - 1]:copy(twins[1])
        dependent:select(2, n):add(dependent:select(2, 1), 1, dependent:select(2, 2))
        for i, a in ipairs { twins, dependent, normal(n, n - 1) * normal(n - 1, n) } do
          local label = ("%s %d, kind %d"):format(dtype, n, i)
          assert.is_false(accepts(a:to(dtype)), label)
          local nudged = normal(n, n):mul(1000 * n * support.epsilon[dtype]):add(a)
          assert.is_true(accepts(nudged:to(dtype)), label)
        end
      end
    end
    local counting = gpu.range(1, 12):double():view(12, 1)
    assert.is_true(
      accepts(gpu.add(counting:expand(12, 12), t(counting)):csub(1):cinv()),
      "Hilbert's"
    )
  end)

  it("does not take a badly scaled matrix for a singular one", function()
    local a, scales = matrices.positive(normal(4, 4)), double { 1e-12, 1, 1e12, 1e-6 }
    local expected = linalg.solve(a, double { 1, 1, 1, 1 })
    same(expected, linalg.solve(t(matrices.scaled(a, scales)):float(), scales:float()), 1e-4)
    same(
      expected,
      linalg.solve(matrices.scaled(a, scales):float(), gpu.ones(4)):double():cmul(scales),
      1e-5
    )
  end)

  it("refuses a matrix that is not positive definite, and says which of a batch", function()
    for _, n in ipairs { 2, 20, 300 } do
      for _, entry in ipairs { -1, 0 } do
        local batch = eye(n):float():expand(2, 3, n, n):clone()
        batch[2][2][n][n] = entry
        refused("cholesky", batch, "matrix 5 of the batch is not positive definite")
        refused("cholesky", batch[2][2], "the matrix is not positive definite")
        if entry == 0 then refused("solve", batch, "matrix 5 of the batch is singular") end
      end
    end
  end)

  it("refuses a matrix with a NaN or an infinity", function()
    for name in pairs(linalg) do
      for _, n in ipairs { 3, 140 } do
        for _, value in ipairs { 0 / 0, math.huge } do
          for _, column in ipairs(name == "solveTriangular" and { n } or { 1, n }) do
            local batch = matrices.positive(normal(2, n, n)):float()
            batch[2][n][column] = value
            refused(name, batch, "matrix 2 of the batch holds a NaN or an infinity")
          end
        end
      end
    end
  end)

  it("keeps a NaN in b to its own column of x", function()
    for name in pairs(SOLVERS) do
      local a, b = matrices.positive(normal(40, 40)), normal(40, 2)
      b[1][1] = 0 / 0
      local x = linalg[name](a, b)
      assert.same({ { 40, 0 } }, x:isnan():double():sum(1):totable())
    end
  end)

  it("names what is wrong with its arguments", function()
    local a = gpu.eye(3)
    for message, call in pairs {
      ["linalg.solve: a must be square, but is 3x2"] = { "solve", gpu.ones(3, 2), gpu.ones(3) },
      ["a must be a matrix, or a batch of them"] = { "qr", gpu.ones(3) },
      ["a must be a tensor, not a table"] = { "det", { { 1 } } },
      ["a must be float32 or float64, not int64"] = { "inverse", a:long() },
      ["a must be float32 or float64, not float16"] = { "svd", a:to "float16" },
      ["b must be a tensor, not nil"] = { "lstsq", a },
      ["a is float32, but b is float64"] = { "solve", a, a:double() },
      ["a is 3x3, so b must have 3 rows, but is 4"] = { "solve", a, gpu.ones(4) },
      ["write b:unsqueeze(-1)"] = { "solve", a:expand(5, 3, 3), gpu.ones(5, 3) },
      ["the batches of a, 5x3x3, and b, 2x3x1, differ"] = {
        "solve",
        a:expand(5, 3, 3),
        gpu.ones(2, 3, 1),
      },
      ['there is no option "lower"'] = { "solveTriangular", a, a, { lower = true } },
      ["option 'upper' must be true or false"] = { "solveTriangular", a, a, { upper = 1 } },
      ["option 'rcond' must be a number from 0 to 1"] = { "lstsq", a, a, { rcond = -1 } },
      ['an argument too many: "U"'] = { "cholesky", a, "U" },
    } do
      support.fails(
        function() linalg[call[1]](support.unpack(call, 2)) end,
        message,
        "linalg_spec.lua:"
      )
    end
    if device.kind == "cpu" then return end
    support.fails(function() linalg.solve(a, a:cpu()) end, "Move one with :to")
  end)

  it("loses nothing when memory runs out", function()
    local a = normal(200, 200)
    local expected = linalg.inverse(a)
    support.with_limit(device, 400e3, function()
      support.fails(function() linalg.inverse(a) end, "out of memory")
    end)
    assert.is_true(expected:equal(linalg.inverse(a)))
  end)

  it("is recorded by gpu.capture, and replayed on new data", function()
    for name in pairs(linalg) do
      local is_limited = name == "eigh" or name == "svd" or name == "lstsq"
      for _, n in ipairs(is_limited and { 20 } or { 20, device.kind == "cpu" and 150 or 600 }) do
        local a = eye(n):expand(2, n, n):clone()
        local recorded = { gpu.capture(apply, name, a) }
        a:copy(matrices.positive(normal(2, n, n)))
        table.remove(recorded, 1)()
        for i, expected in ipairs { apply(name, a) } do
          local error = expected:equal(recorded[i]) and 0 or expected:dist(recorded[i])
          assert.is_true(error <= (name == "lstsq" and 1e-12 or 0), name)
        end
      end
    end
  end)

  it("checks each replay's matrix", function()
    local a = gpu.eye(3)
    local replay, l = gpu.capture(linalg.cholesky, a)
    replay()
    same(a, l)
    a:neg()
    support.fails(function()
      replay()
      gpu.synchronize()
    end, "not positive definite")
  end)
end)

support.each_gpu("gpu.linalg", function()
  it("refuses to record what cuSOLVER would do", function()
    for _, name in ipairs { "eigh", "svd", "lstsq" } do
      support.fails(
        function() gpu.capture(apply, name, gpu.eye(200)) end,
        "linalg." .. name,
        "cannot record"
      )
    end
  end)

  it("leaves NaNs where a singular matrix's solution would be", function()
    local x = linalg.solve(gpu.range(1, 9):view(3, 3), gpu.ones(3))
    support.fails(gpu.synchronize, "in earlier work", "singular")
    assert.is_true(x:isnan():all())
  end)

  local function check_tall_lu(rows)
    local internal = require("gpu.native").internal
    local a = normal(1, rows, 40)
    local lu, pivots = internal.lu(a)
    local l, u = gpu.tril(lu[1], -1), gpu.triu(lu[1]:narrow(1, 1, 40))
    assert.is_true(gpu.abs(l):max() < 1.01)
    l:narrow(1, 1, 40):add(eye(40))
    for j, pivot in ipairs(pivots[1]:totable()) do
      local row = a[1][j]:clone()
      a[1][j]:copy(a[1][pivot + 1])
      a[1][pivot + 1]:copy(row)
    end
    matrices.small(l * u - a[1], a:norm(), "float64", "l·u − a")
  end

  it("factors panels that are too tall for a cluster, and for the GPU's threads", function()
    for _, rows in ipairs { 4200, 20000, 200000 } do
      check_tall_lu(rows)
    end
  end)
end)
