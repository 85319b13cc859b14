-- A sharded checkpoint: a JSON index, whose weight_map gives each tensor's .safetensors file.
local arrays = require "gpu.files.arrays"
local checks = require "gpu.files.checks"
local internal = require("gpu.native").internal
local json = require "gpu.files.json"
local refuse_stranger = require "gpu.files.strangers"
local safetensors = require "gpu.files.safetensors"

local fail, show = checks.fail, checks.show

local shards = { has_names = true }

local BYTE_ORDER_MARK = "^\239\187\191"

---@param start string
---@return boolean
function shards.recognizes(start)
  local text = start:gsub(BYTE_ORDER_MARK, "")
  return text:find '^%s*{%s*["}]' ~= nil
end

--- The path from the index's folder, in one spelling. Links in that folder are followed, since
--- download caches are made of them.
---@param shard string
---@return string
local function relative_path(shard)
  local parts, escapes = {}, shard:sub(1, 1) == "/"
  for part in shard:gmatch "[^/]+" do
    escapes = escapes or part == ".."
    if part ~= "." then parts[#parts + 1] = part end
  end
  if escapes or #parts == 0 then fail("the shard %s is not inside its folder", show(shard)) end
  return table.concat(parts, "/")
end

---@param file gpu.File
---@return table<string, string> # the shard of each name
local function read_index(file)
  json.check_length(file:remaining(), "the index")
  local index = json.decode(file:read(file:remaining()):gsub(BYTE_ORDER_MARK, ""), "the index")
  if type(index.weight_map) ~= "table" then
    fail "this is JSON with no weight_map, so not the index of a sharded checkpoint"
  end
  local shard_of = {}
  for name, shard in pairs(index.weight_map) do
    if type(name) ~= "string" or type(shard) ~= "string" then
      fail("its weight_map must map names to files, not %s to %s", show(name), show(shard))
    end
    shard_of[name] = relative_path(shard)
  end
  return shard_of
end

--- Opens one shard at a time, since there may be more than a process can have open.
---@param folder string
---@param names string[]
---@param visit fun(file: gpu.File, shard: string)
local function each_shard(folder, names, visit)
  for _, shard in ipairs(names) do
    local file
    local finished, problem = pcall(function()
      file = internal.openFile(folder .. shard)
      local start = checks.start(file)
      if not safetensors.recognizes(start) then refuse_stranger(start) end
      visit(file, shard)
    end)
    if file then file:close() end
    if not finished then fail("its shard %s: %s", show(shard), checks.cause(problem)) end
  end
end

---@param index gpu.File
---@param options gpu.LoadOptions
---@param path string
---@return table<string, gpu.Tensor> tensors
---@return gpu.SaveOptions
function shards.read(index, options, path)
  local shard_of, folder = read_index(index), path:match "^.*/" or ""
  local is_wanted, check_all_found = arrays.selection(options.names)
  local needed, expected = {}, {}
  for name, shard in pairs(shard_of) do
    if is_wanted(name) then
      if not expected[shard] then
        needed[#needed + 1], expected[shard] = shard, {}
      end
      table.insert(expected[shard], name)
    end
  end
  check_all_found()
  table.sort(needed)

  -- A tensor that the index leaves out comes from the first shard that has it.
  local function outline(file, shard)
    local held = {}
    local entries, metadata = safetensors.outline(file, function(name)
      held[name], shard_of[name] = true, shard_of[name] or shard
      return shard_of[name] == shard and is_wanted(name)
    end)
    for _, name in ipairs(expected[shard]) do
      if not held[name] then
        fail("it lacks the tensor %s, which the index puts there", show(name))
      end
    end
    return entries, metadata
  end
  each_shard(folder, needed, outline)

  local tensors, merged = {}, nil
  each_shard(folder, needed, function(file, shard)
    local entries, metadata = outline(file, shard)
    safetensors.fill(file, entries, options, tensors)
    merged = merged or metadata
    for key, value in pairs(metadata or {}) do
      merged[key] = merged[key] or value
    end
  end)
  return tensors, { metadata = merged }
end

return shards
