local gpu = require "gpu"
local simulator = require "spec.support.simulator"
local support = require "spec.support"
local fails, same = support.fails, support.same

support.each_device("gpu.copyEach", function()
  it("does what the copies would do in order, however they lie and overlap", function()
    local random = support.random(11)
    for round = 1, support.sanitized and 40 or 200 do
      local rows, columns = random(1, 20), 4 * random(1, 5) - random(0, 1)
      local dtypes = { support.dtypes[random(1, 7)], support.dtypes[random(1, 7)] }
      local function pools()
        local made = {}
        for i = 1, 4 do
          local values = gpu.range(i, 6 * rows * columns + i - 1):fmod(101)
          made[i] = values:to(dtypes[round % 2 == 0 and 1 or i % 2 + 1])
        end
        return made
      end
      local layouts = {
        function(pool, at) return pool:view(6, rows, columns)[at] end,
        function(pool, at) return pool:view(rows, 6, columns):select(2, at) end,
        function(pool, at) return pool:view(rows, columns, 6):select(3, at) end,
        function(pool, at) return pool:view(6, columns, rows)[at]:t() end,
        function(pool, at) return pool:narrow(1, at, rows * columns):view(rows, columns) end,
      }
      -- Mostly even steps through one pool, which can join a run; sometimes a leap.
      local function path(count)
        local places, pool, layout = {}, random(1, 4), layouts[random(1, #layouts)]
        local at, step = random(1, 6), random(-1, 1)
        for i = 1, count do
          if random(1, 5) == 1 then pool = random(1, 4) end
          at = (at + step - 1) % 6 + 1
          places[i] = { layout = layout, pool = pool, at = at }
        end
        return function(from)
          local views = {}
          for i, place in ipairs(places) do
            views[i] = place.layout(from[place.pool], place.at)
          end
          return views
        end
      end
      local count, together, apart = random(0, 12), pools(), pools()
      local targets, sources = path(count), path(count)
      gpu.copyEach(targets(together), sources(together))
      local originals = sources(apart)
      for i, target in ipairs(targets(apart)) do
        target:copy(originals[i])
      end
      for i = 1, 4 do
        assert.equal(apart[i]:bytes(), together[i]:bytes(), "round " .. round)
      end
    end
  end)

  it("expands sources, crosses devices, and returns the targets", function()
    local targets = { gpu.zeros(2, 2), gpu.zeros(2, 2), gpu.zeros(2, { device = "cpu" }) }
    local row = gpu.tensor { 1, 2 }
    assert.equal(targets, gpu.copyEach(targets, { row, row:cpu(), row }))
    same({ { { 1, 2 }, { 1, 2 } }, { { 1, 2 }, { 1, 2 } }, { 1, 2 } }, targets)
  end)

  it("changes nothing when any entry is wrong", function()
    local x, one = gpu.zeros(2), gpu.ones(2)
    fails(function() gpu.copyEach({ x, x }, { one }) end, "2 targets and 1 sources")
    fails(function() gpu.copyEach({ x, x }, { one, 3 }) end, "source 2 must be a tensor, not 3")
    fails(function() gpu.copyEach({ x, x }, { one, gpu.ones(3) }) end, "sizes 2 and 3")
    fails(function() gpu.copyEach({ x, x:expand(2, 2) }, { one, one }) end, "share memory")
    fails(function() gpu.copyEach(x, { one }) end, "list of targets must be a table")
    same({ 0, 0 }, x)
  end)
end)

-- luacheck: ignore 431
simulator.describe("small work", function()
  local function launches(work)
    local machine = simulator.machine()
    machine:call(work)
    return #machine:log "launch"
  end

  it("joins a hundred pieces a launch, of any sizes and along any dimension", function()
    assert.equal(1, launches(function(gpu) gpu.cat(gpu.empty(3, 5), gpu.empty(3, 7), 2) end))
    assert.equal(
      3 * 2 * 2,
      launches(function(gpu)
        for d = 1, 3 do
          local pieces, alike = {}, {}
          for i = 1, 200 do
            local sizes = { 4, 5, 6 }
            sizes[d] = 1 + i % 7
            pieces[i], alike[i] = gpu.empty(sizes), gpu.empty(5, 6)
          end
          gpu.cat(pieces, d)
          gpu.stack(alike, d)
        end
      end)
    )
  end)

  it("copies to the slices of a tensor in one launch", function()
    local function copy(gpu)
      local slices = gpu.empty(8, 50):split(5, 2)
      gpu.copyEach(slices, gpu.empty(80, 5):split(8))
    end
    assert.equal(1, launches(copy))
  end)

  it("adds a bias row in the product's own launch", function()
    local function layer(gpu) gpu.addmm(gpu.empty(64), gpu.empty(32, 16), gpu.empty(16, 64)) end
    assert.equal(1, launches(layer))
  end)
end)
