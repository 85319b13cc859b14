-- gpu.save and gpu.load: the arguments, the choice of format, and errors that name the file.
local checks = require "gpu.files.checks"
local native = require "gpu.native"
local refuse_stranger = require "gpu.files.strangers"
local shards = require "gpu.files.shards"

local gpu, internal = native.functions, native.internal
local fail, show = checks.fail, checks.show

local files = {}

---@class gpu.FileFormat
---@field recognizes fun(start: string): boolean whether a file that starts so can be nothing else
--- Gives the value, and the options that it was saved with.
---@field read fun(file: gpu.File, options: gpu.LoadOptions, path: string): any, gpu.SaveOptions?
---@field write fun(file: gpu.File, value: any, options: gpu.SaveOptions)
---@field options table<string, string> the type of each option that `write` takes
---@field may_start (fun(start: string): boolean)? the same, for a file whose name says nothing
---@field has_names boolean? whether `read` takes the option `names`

---@type table<string, gpu.FileFormat>
local FORMATS = {
  npy = require "gpu.files.npy",
  npz = require "gpu.files.npz",
  safetensors = require "gpu.files.safetensors",
  t7 = require "gpu.files.t7",
}
local EXTENSIONS = ".npy, .npz, .safetensors or .t7"

local LOAD_OPTIONS = { device = true, dtype = true, format = true, names = true }
local FLOATING = { float16 = true, bfloat16 = true, float32 = true, float64 = true }

--- The file that each loaded table or tensor came from.
---@type table<any, { path: string, options: gpu.SaveOptions }>
local sources = setmetatable({}, { __mode = "k" })
--- The second results of gpu.load, which `gpu.save(path, gpu.load(path))` gets as its options.
---@type table<table, true>
local loaded_metadata = setmetatable({}, { __mode = "k" })

---@param path string
---@return string?
local function extension(path) return path:lower():match "%.(%w+)$" end

---@param path any
---@param options any
---@return table options
local function check_arguments(path, options)
  if type(path) ~= "string" then fail("the path comes first, and must be a string") end
  if path == "" then fail "the path is empty" end
  if options ~= nil and type(options) ~= "table" then
    fail("the options must be a table, not %s", show(options))
  end
  return options or {}
end

---@param name any
---@return string name
local function check_format(name)
  if FORMATS[name] then return name end
  return fail("option 'format' must be %s, not %s", EXTENSIONS:gsub("%.(%w+)", '"%1"'), show(name))
end

--- Fills in what the caller left out. A loaded value keeps its metadata wherever it goes, and the
--- format and mode of its file when it goes back there.
---@param path string
---@param value any
---@param given gpu.SaveOptions
---@return gpu.SaveOptions
local function options_to_save(path, value, given)
  local metadata = loaded_metadata[given] and given
  if metadata then given = { metadata = metadata } end
  local source = sources[value] or { options = {} }
  local is_back = source.path == path
  local name = given.format or is_back and source.options.format or extension(path)
  if not FORMATS[name] and not given.format then
    fail("the name must end in %s, unless option 'format' names one of them", EXTENSIONS)
  end
  local types = FORMATS[check_format(name)].options
  local options = { format = name } ---@type table
  if metadata and not types.metadata then
    fail("a .%s has no place for the loaded metadata. To drop it, write (gpu.load(...))", name)
  end
  for key in pairs(types) do
    if is_back or key == "metadata" then options[key] = source.options[key] end
  end
  for key, option in
    pairs(given --[[@as table]])
  do
    local expected = key == "format" and "string" or types[key]
    if not expected then
      local own = next(types)
      fail("unknown option %s: .%s takes format%s", show(key), name, own and " and " .. own or "")
    elseif type(option) ~= expected then
      fail("option '%s' must be a %s, not %s", key, expected, show(option))
    end
    options[key] = option
  end
  return options
end

---@param given gpu.LoadOptions
---@return gpu.LoadOptions
local function options_to_load(given)
  for key in pairs(given) do
    if not LOAD_OPTIONS[key] then
      fail("unknown option %s: the options are device, dtype, format and names", show(key))
    end
  end
  if given.dtype ~= nil and not FLOATING[given.dtype] then
    local problem = 'option \'dtype\' must be "float16", "bfloat16", "float32" or "float64", not %s'
    fail(problem, show(given.dtype))
  end
  return {
    device = given.device ~= nil and gpu.device(given.device) or nil,
    dtype = given.dtype,
    format = given.format ~= nil and check_format(given.format) or nil,
    names = given.names,
  }
end

--- The contents decide where they leave no doubt, and otherwise the name.
---@param file gpu.File
---@param path string
---@return string? name nil for the index of a sharded checkpoint
local function format_to_load(file, path)
  local start = checks.start(file)
  -- The length that a .safetensors starts with can pass for the start of the later ones.
  for _, name in ipairs { "npy", "safetensors", "npz", "t7" } do
    if FORMATS[name].recognizes(start) then return name end
  end
  refuse_stranger(start)
  if FORMATS[extension(path)] then return extension(path) end
  if shards.recognizes(start) then return nil end
  return FORMATS.t7.may_start(start) and "t7"
    or fail("this is not a %s file, unless option 'format' says so", EXTENSIONS)
end

--- Runs `work`, closes the file that it opened, and names the call in an error.
---@param call string
---@param path any
---@param work fun(opened: { file: gpu.File? }): any, any
---@return any, any
local function guarded(call, path, work)
  local opened = {}
  local finished, first, second = pcall(work, opened)
  if opened.file then opened.file:close() end
  if finished then return first, second end
  local name = type(path) == "string" and '"' .. path:gsub("%c", "?") .. '"' or show(path)
  error(("%s(%s): %s"):format(call, name, checks.cause(first)), 3)
end

---@param path string
---@param value any
---@param options? gpu.SaveOptions
function files.save(path, value, options)
  guarded("gpu.save", path, function(opened)
    options = options_to_save(path, value, check_arguments(path, options))
    -- Most often a misspelt variable, which must not replace a checkpoint.
    if value == nil then fail "the value to save is nil" end
    opened.file = internal.createFile(path)
    FORMATS[options.format].write(opened.file, value, options)
    opened.file:commit()
  end)
end

---@param path string
---@param options? gpu.LoadOptions
---@return any value
---@return table<string, string>? metadata
function files.load(path, options)
  local value, metadata = guarded("gpu.load", path, function(opened)
    options = options_to_load(check_arguments(path, options))
    opened.file = internal.openFile(path)
    local name = options.format or format_to_load(opened.file, path)
    local format = FORMATS[name] or shards
    if options.names ~= nil and not format.has_names then
      fail("option 'names' picks from a file of named tensors, and this is a .%s", name)
    end
    local is_guess = name == "t7" and not options.format and extension(path) ~= "t7"
    local loaded, saved_with =
      checks.within(is_guess and "taken for a .t7", format.read, opened.file, options, path)
    saved_with = saved_with or {}
    saved_with.format = name
    if type(loaded) == "table" or gpu.isTensor(loaded) then
      sources[loaded] = { path = path, options = saved_with }
    end
    if saved_with.metadata then loaded_metadata[saved_with.metadata] = true end
    return loaded, saved_with.metadata
  end)
  if metadata then return value, metadata end
  return value
end

return files
