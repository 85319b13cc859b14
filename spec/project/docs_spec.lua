local gpu = require "gpu"
local lfs = require "lfs"
local support = require "spec.support"

local function read_all(pattern)
  local files = {}
  for path in support.shell("ls " .. pattern):gmatch "[^\n]+" do
    local file = assert(io.open(path))
    files[#files + 1] = { path = path, text = file:read "*a" }
    file:close()
  end
  return files
end

local function joined(files)
  local texts = {}
  for i, file in ipairs(files) do
    texts[i] = file.text
  end
  return table.concat(texts, "\n")
end

local pages = read_all "README.md docs/*.md"

local snippets = {}
for _, page in ipairs(pages) do
  for position, source in page.text:gmatch "()```lua\n(.-)```" do
    local line = 1 + select(2, page.text:sub(1, position):gsub("\n", ""))
    snippets[#snippets + 1] = { place = page.path .. ":" .. line, source = source }
  end
end

-- Each runs in a process and a folder of its own, since some select devices or write files.
-- Starting a GPU takes most of the time, so several run at once.
support.each_device("the snippets", function(device)
  local AT_ONCE = 4
  for first = 1, #snippets, AT_ONCE do
    local last = math.min(first + AT_ONCE - 1, #snippets)
    it(("from %s to %s run"):format(snippets[first].place, snippets[last].place), function()
      local folder, waits, failures = support.scratch_folder(finally), {}, {}
      for i = first, last do
        assert(lfs.mkdir(folder .. "/" .. i))
        waits[i] = support.start_lua(snippets[i].source, device, folder .. "/" .. i)
      end
      for i = first, last do
        local output, status = waits[i]()
        if status ~= 0 then failures[snippets[i].place] = output end
      end
      assert.same({}, failures)
    end)
  end
end)

describe("the manual", function()
  local function missing_from(text, pattern)
    local tables, missing = { gpu = gpu }, {}
    for name, methods in pairs(require("gpu.native").types) do
      if name ~= "File" then tables[name] = methods end
    end
    for owner, functions in pairs(tables) do
      for name, value in pairs(functions) do
        if
          type(value) == "function"
          and not name:find "^_"
          and not text:find(pattern:format(name))
        then
          missing[#missing + 1] = owner .. "." .. name
        end
      end
    end
    return missing
  end

  it(
    "has every public function",
    function() assert.same({}, missing_from(joined(pages), "[`.:]%s[`( {]")) end
  )

  it(
    "has annotations for every public function",
    function()
      assert.same(
        {},
        missing_from(
          joined(read_all "lua/gpu/meta/*.lua lua/gpu/*.lua lua/gpu/devices/init.lua"),
          "[d.:] ?%s[ (]"
        )
      )
    end
  )

  it("has every function of gpu.nn and gpu.optim", function()
    local text = joined(pages)
    for _, module in ipairs { "nn", "optim" } do
      for name in pairs(require("gpu." .. module)) do
        assert.is_truthy(text:find("[`.]" .. name .. "[`( {]"), module .. "." .. name)
      end
    end
  end)

  it("links only to pages that exist", function()
    for _, page in ipairs(pages) do
      for target in page.text:gmatch "%]%(([%w./_-]+)[#)]" do
        local file = io.open((page.path:match "^.*/" or "") .. target)
        assert.is_truthy(file, page.path .. " links to " .. target)
        file:close()
      end
    end
  end)
end)
