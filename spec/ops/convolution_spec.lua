-- The three passes of a convolution, below gpu.nn.
local gpu = require "gpu"
local simulator = require "spec.support.simulator"
local support = require "spec.support"

local internal = require("gpu.native").internal

-- `window` is the pairs stride, padding and dilation, and then the groups.
local function problem(x, w, window)
  local y = { x[1], w[1] }
  for axis = 1, 2 do
    local reach = (w[2 + axis] - 1) * window[4 + axis] + 1
    y[2 + axis] = math.floor((x[2 + axis] + 2 * window[2 + axis] - reach) / window[axis]) + 1
  end
  return { x = x, w = w, y = y, window = window }
end

local function passes(p, x, w, g, composed)
  return {
    y = internal.convolution(x, w, p.y, p.window, nil, composed),
    dx = internal.convolutionInputGradient(w, g, p.x, p.window, nil, composed),
    dw = internal.convolutionWeightGradient(x, g, p.w, p.window, nil, composed),
  }
end

local function by_definition(p, x, w, g)
  x, w, g = x:totable(), w:totable(), g:totable()
  local function zeros(sizes) return gpu.zeros(sizes):totable() end
  local y, dx, dw, s = zeros(p.y), zeros(p.x), zeros(p.w), p.window
  local function add_plane(n, o, i, channel)
    for r = 1, p.y[3] do
      for c = 1, p.y[4] do
        for u = 1, p.w[3] do
          for v = 1, p.w[4] do
            local row = (r - 1) * s[1] + (u - 1) * s[5] - s[3] + 1
            local column = (c - 1) * s[2] + (v - 1) * s[6] - s[4] + 1
            local value = (x[n][channel][row] or {})[column]
            if value then
              local line = dx[n][channel][row]
              y[n][o][r][c] = y[n][o][r][c] + w[o][i][u][v] * value
              line[column] = line[column] + w[o][i][u][v] * g[n][o][r][c]
              dw[o][i][u][v] = dw[o][i][u][v] + value * g[n][o][r][c]
            end
          end
        end
      end
    end
  end
  for n = 1, p.x[1] do
    for o = 1, p.w[1] do
      for i = 1, p.w[2] do
        add_plane(n, o, i, math.floor((o - 1) * s[7] / p.w[1]) * p.w[2] + i)
      end
    end
  end
  return { y = y, dx = dx, dw = dw }
end

-- Small whole numbers, so that every sum is exact in any order.
local function whole(sizes, dtype) return gpu.rand(sizes):mul(5):floor():csub(2):to(dtype) end

local function channels_last(t) return t:permute(1, 3, 4, 2):contiguous():permute(1, 4, 2, 3) end

local function misaligned(t)
  return gpu.empty(t:numel() + 1, { dtype = t:dtype() }):narrow(1, 2, t:numel()):viewAs(t):copy(t)
end

local PROBLEMS = {
  problem({ 2, 3, 7, 6 }, { 4, 3, 3, 3 }, { 1, 1, 1, 1, 1, 1, 1 }),
  problem({ 3, 4, 9, 8 }, { 6, 2, 2, 3 }, { 2, 3, 0, 2, 2, 1, 2 }),
  problem({ 2, 5, 6, 5 }, { 5, 1, 3, 2 }, { 1, 2, 4, 0, 1, 3, 5 }),
  problem({ 2, 5, 3, 4 }, { 3, 5, 1, 1 }, { 1, 1, 0, 0, 1, 1, 1 }),
  problem({ 2, 5, 5, 4 }, { 3, 5, 1, 1 }, { 2, 2, 0, 0, 1, 1, 1 }),
  problem({ 1, 1, 1, 1 }, { 1, 1, 3, 3 }, { 7, 7, 5, 1, 1, 1, 1 }),
  problem({ 2, 2, 1, 19 }, { 1, 2, 1, 5 }, { 1, 2, 0, 3, 1, 2, 1 }),
}

support.each_device("the passes of a convolution", function(device)
  before_each(function() gpu.manualSeed(1) end)

  for _, dtype in ipairs(support.floats) do
    it("follow the definition in " .. dtype .. ", with any strides", function()
      for _, p in ipairs(PROBLEMS) do
        local x, w, g = whole(p.x, dtype), whole(p.w, dtype), whole(p.y, dtype)
        local expected = by_definition(p, x, w, g)
        for _, arrange in ipairs { x.clone, channels_last, misaligned } do
          for _, composed in ipairs { false, true } do
            for name, actual in pairs(passes(p, arrange(x), arrange(w), arrange(g), composed)) do
              support.same(expected[name], actual, 0, name)
              assert.same({ dtype, true }, { actual:dtype(), actual:isContiguous() })
            end
          end
        end
      end
    end)
  end

  it("keep float32's precision, and give the same bits again", function()
    local p = problem({ 8, 64, 14, 14 }, { 64, 64, 3, 3 }, { 1, 1, 1, 1, 1, 1, 1 })
    local x, w, g = gpu.randn(p.x), gpu.randn(p.w), gpu.randn(p.y)
    local exact = passes(p, x:double(), w:double(), g:double(), true)
    local again = passes(p, misaligned(x), channels_last(w), misaligned(g))
    for name, actual in pairs(passes(p, x, w, g)) do
      support.same(0, (actual:double() - exact[name]):norm() / exact[name]:norm(), 2e-6, name)
      assert.is_true(actual:equal(again[name]), name)
    end
  end)

  it("are exact on whole numbers, which Winograd's and FFT engines are not", function()
    local scale = device.kind == "cpu" and 1 or 8
    for _, sizes in ipairs { { 8, 16, 3 }, { 32, 14, 3 }, { 64, 7, 3 }, { 16, 18, 5 } } do
      local channels, side, size = sizes[1], sizes[2], sizes[3]
      local window = { 1, 1, (size - 1) / 2, (size - 1) / 2, 1, 1, 1 }
      local p = problem(
        { 2 * scale, channels, side, side },
        { channels, channels, size, size },
        window
      )
      local x, w, g = whole(p.x, "float64"), whole(p.w, "float64"), whole(p.y, "float64")
      local exact = passes(p, x, w, g, true)
      for _, dtype in ipairs(support.floats) do
        for name, actual in pairs(passes(p, x:to(dtype), w:to(dtype), g:to(dtype))) do
          assert.is_true(actual:equal(exact[name]:to(dtype)), name .. " in " .. dtype)
        end
      end
    end
  end)

  it("round a 16-bit weight gradient once, which some of cuDNN's engines do not", function()
    for _, p in ipairs {
      problem({ 6, 32, 22, 9 }, { 128, 32, 5, 2 }, { 2, 1, 3, 1, 1, 1, 1 }),
      problem({ 24, 128, 1, 3 }, { 8, 64, 1, 1 }, { 1, 1, 0, 2, 1, 2, 2 }),
      problem({ 19, 64, 16, 34 }, { 64, 1, 1, 1 }, { 1, 1, 1, 3, 1, 1, 64 }),
    } do
      local x, g = gpu.rand(p.x):mul(15):floor():csub(7), gpu.rand(p.y):mul(15):floor():csub(7)
      local function gradient(dtype)
        return internal.convolutionWeightGradient(x:to(dtype), g:to(dtype), p.w, p.window)
      end
      local exact = gradient "float64"
      for _, dtype in ipairs { "bfloat16", "float16" } do
        assert.is_true(gradient(dtype):equal(exact:to(dtype)), dtype)
      end
    end
  end)

  it("are exact on whole numbers, with a bias, in shapes drawn at random", function()
    local scale = device.kind == "cpu" and 1 or 10
    local function up_to(most) return math.floor(gpu.rand(1)[1] ^ 2 * most) + 1 end
    for _ = 1, 8 * scale do
      local groups, size, widest = up_to(3), up_to(6), ({ 4, 30, 10 * scale })[up_to(3)]
      local inputs, outputs = up_to(widest), up_to(2) ^ 2 * up_to(widest)
      local x, w = { up_to(2 * scale), groups * inputs }, { groups * outputs, inputs }
      local window = { [7] = groups }
      for axis = 1, 2 do
        window[axis], window[2 + axis], window[4 + axis] = up_to(3), up_to(size) - 1, up_to(2)
        w[2 + axis] = size + up_to(2) - 1
        x[2 + axis] = (w[2 + axis] - 1) * window[4 + axis] + 2 * up_to(10) - axis + 1
      end
      local p = problem(x, w, window)
      local operands = { x = p.x, w = p.w, y = p.y, on_x = { x[2] }, on_y = { w[1] } }
      local function run(dtype, composed)
        local t = {}
        for name, tensor in pairs(operands) do
          t[name] = tensor:to(dtype)
        end
        return {
          internal.convolution(t.x, t.w, p.y, window, t.on_y, composed),
          internal.convolutionInputGradient(t.w, t.y, p.x, window, t.on_x, composed),
          internal.convolutionWeightGradient(t.x, t.y, p.w, window, nil, composed),
        }
      end
      for _, name in ipairs { "x", "w", "y", "on_x", "on_y" } do
        operands[name] = whole(operands[name], "float64")
      end
      local exact = run("float64", true)
      for i, actual in ipairs(run("float32")) do
        assert.is_true(actual:equal(exact[i]:float()), table.concat(x, "x") .. " pass " .. i)
      end
    end
  end)

  it("keep float32's range, and put infinities and NaNs only where they belong", function()
    for stride = 1, 2 do
      local p = problem({ 3, 40, 9, 9 }, { 24, 40, 3, 3 }, { stride, stride, 1, 1, 1, 1, 1 })
      local x, w, g = whole(p.x, "float32"), whole(p.w, "float32"), whole(p.y, "float32")
      local plain = passes(p, x, w, g)
      for _, factor in ipairs { 2 ^ 55, 2 ^ -60 } do
        for name, actual in pairs(passes(p, x * factor, w * factor, g * factor)) do
          assert.is_true(actual:equal(plain[name] * factor ^ 2), name)
        end
      end
      x[{ 1, 2, 4, 4 }], x[{ 2, 40, 7, 3 }], g[{ 3, 5, 3, 3 }] = math.huge, 0 / 0, -math.huge
      local exact = passes(p, x:double(), w:double(), g:double(), true)
      for name, actual in pairs(passes(p, x, w, g)) do
        support.same(exact[name]:float(), actual, 0, name)
      end
    end
  end)

  it("work in tiles of images, rows and columns, in bounded memory", function()
    local scale = device.kind == "cpu" and 1 or 32
    for _, sizes in ipairs {
      { 11 * scale, 100, 100 },
      { 1, 350 * scale, 300 },
      { 1, 1, 4e5 * scale },
    } do
      local height = math.min(sizes[2], 7)
      local window = { 1, 1, math.floor(height / 2), 3 + 7 * (7 - height) / 2, 1, 1, 1 }
      local p = problem({ sizes[1], 1, sizes[2], sizes[3] }, { 1, 1, height, 49 / height }, window)
      local x, g, w = whole(p.x, "float32"), whole(p.y, "float32"), gpu.zeros(p.w)
      w[{ 1, 1, window[3] + 1, window[4] }] = 1 -- shifts by one column
      local found
      local bytes = 12 * x:numel() + (device.kind == "cpu" and 9 or 1024) * 2 ^ 20
      assert.is_true(bytes < 49 * 4 * x:numel() * 0.7 or scale > 1)
      support.with_limit(device, bytes, function() found = passes(p, x, w, g, true) end)
      local function left(t) return t:narrow(4, 1, sizes[3] - 1) end
      local function right(t) return t:narrow(4, 2, sizes[3] - 1) end
      assert.is_true(right(found.y):equal(left(x)))
      assert.is_true(left(found.dx):equal(right(g)))
      assert.equal(0, found.y:select(4, 1):norm() + found.dx:select(4, sizes[3]):norm())
      assert.equal(left(x):dot(right(g)), found.dw[{ 1, 1, window[3] + 1, window[4] }])
    end
  end)

  it("can be recorded, even at their first use", function()
    local p = problem({ 2, 8, 11, 13 }, { 16, 8, 3, 3 }, { 1, 2, 1, 1, 1, 1, 1 })
    for _, dtype in ipairs { "float32", "bfloat16" } do
      local x, w, g = whole(p.x, dtype), whole(p.w, dtype), whole(p.y, dtype)
      local graph, recorded = gpu.capture(passes, p, x, w, g)
      x:copy(whole(p.x, dtype))
      g:copy(whole(p.y, dtype))
      graph()
      for name, expected in pairs(passes(p, x, w, g, true)) do
        support.same(expected, recorded[name], 0, name)
      end
    end
  end)

  it("share one set of patches in a graph", function()
    local p = problem({ 4, 1, 64, 64 }, { 1, 1, 7, 7 }, { 1, 1, 3, 3, 1, 1, 1 })
    local x, w, g = whole(p.x, "float32"), whole(p.w, "float32"), whole(p.y, "float32")
    local expected, graph, recorded = passes(p, x, w, g, true), nil, nil
    support.with_limit(device, 4 * 49 * 4 * x:numel() + 2 ^ 23, function()
      graph, recorded = gpu.capture(function()
        for _ = 1, 9 do
          passes(p, x, w, g, true)
        end
        return passes(p, x, w, g, true)
      end)
    end)
    graph()
    for name, actual in pairs(recorded) do
      assert.is_true(actual:equal(expected[name]), name)
    end
  end)

  it("refuse sizes that would take them outside their memory", function()
    local x, w = gpu.zeros(1, 2, 3, 3), gpu.zeros(4, 3, 1, 1)
    local window = { 1, 1, 0, 0, 1, 1, 1 }
    support.fails(function() internal.convolution(x, w, { 1, 4, 3, 3 }, window) end, "do not agree")
  end)
end)

simulator.describe("cuDNN", function()
  local function convolve(module, probe, dtype)
    local convolution = require("gpu.native").internal.convolution
    for _, which in ipairs { 1, 1, 2 } do
      module.use(which)
      local x = module.empty(2, 16, 8, 32, { dtype = dtype })
      local w = module.empty(4, 16, 1, 31, { dtype = dtype })
      probe.mark "call"
      convolution(x, w, { 2, 4, 8, 4 }, { 1, 1, 0, 1, 1, 1, 1 }) -- too wide for our own kernel
    end
  end

  local function engines(options, dtype)
    local machine, used = simulator.machine(options), {}
    machine:call(convolve, { args = { dtype } })
    local launches = machine:log "launch"
    for _, entry in ipairs(launches) do
      used[#used + 1] = entry.kernel:match "^cudnn(.)$"
    end
    assert.is_true(#launches >= 3)
    return table.concat(used), machine
  end

  it("gets only deterministic engines of full precision", function()
    assert.equal("---", (engines({ cudnnEngines = "NDPFW46XRHT-" }, "float32")))
    assert.equal("TTT", (engines({ cudnnEngines = "NDPFW46XRHT-" }, "bfloat16")))
  end)

  it("is asked once for each problem and GPU", function()
    local _, machine = engines({}, "float32")
    local marks = {}
    for i, entry in ipairs(machine:log "mark") do
      marks[i] = entry.label
    end
    assert.same({ "call", "cudnnGraph", "call", "call", "cudnnGraph" }, marks)
  end)

  it("gives way to products when it is missing, or has no such engine", function()
    assert.equal("", (engines({ libraries = { cudnn = false } }, "float32")))
    assert.equal("", (engines({ cudnnEngines = "NT" }, "float32")))
  end)
end)
