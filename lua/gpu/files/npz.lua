-- NumPy's .npz: a zip archive with a .npy file for each name.
local arrays = require "gpu.files.arrays"
local checks = require "gpu.files.checks"
local npy = require "gpu.files.npy"

local fail, show = checks.fail, checks.show

local npz = { options = { compress = "boolean" }, has_names = true }

local EMPTY_ARCHIVE = "PK\5\6" .. ("\0"):rep(18)
local MAX_NAME_BYTES = 65535 - #".npy"
local MAX_DEFLATE_RATIO = 1032

---@param start string
---@return boolean
function npz.recognizes(start) return start:sub(1, 4) == "PK\3\4" or start == EMPTY_ARCHIVE end

--- Calls `visit` with the file at the start of each wanted array.
---@param file gpu.File
---@param is_wanted fun(name: string): boolean
---@param visit fun(name: string, compressed: boolean)
local function each_array(file, is_wanted, visit)
  file:openZip()
  for member, compressed in file.nextMember, file do
    if member:find "^[^/]*/data%.pkl$" then
      fail "this is a zip archive of PyTorch's, with a pickle. Save its tensors as .safetensors"
    end
    local name = member:gsub("%.npy$", "")
    -- Archivers add folders, and macOS a folder of attributes.
    if member:sub(-1) ~= "/" and not member:find "^__MACOSX/" and is_wanted(name) then
      checks.within("its member " .. show(member), visit, name, compressed)
    end
  end
end

---@param file gpu.File
---@param options gpu.LoadOptions
---@return table<string, gpu.Tensor> tensors
---@return gpu.SaveOptions
function npz.read(file, options)
  local is_wanted, check_all_found = arrays.selection(options.names)
  local tensors, compress, room = {}, false, file:remaining() + 0.0
  -- libarchive does not take an empty archive for one.
  if checks.start(file) == EMPTY_ARCHIVE then
    check_all_found()
    return tensors, {}
  end

  local seen = {}
  each_array(file, is_wanted, function(name, compressed)
    if seen[name] then fail "another member has the same name" end
    seen[name], compress = true, compress or compressed
    room = room - file:remaining() / (compressed and MAX_DEFLATE_RATIO or 1)
    if room < 0 then
      fail("it claims %.0f bytes, more than this file could store or deflate", file:remaining())
    end
    npy.outline(file)
  end)
  check_all_found()
  each_array(file, is_wanted, function(name) tensors[name] = npy.read(file, options) end)
  return tensors, { compress = compress }
end

---@param file gpu.File
---@param tensors any
---@param options gpu.SaveOptions
function npz.write(file, tensors, options)
  local names = arrays.names(tensors, "an .npz file")
  table.sort(names)
  file:createZip(options.compress == true)
  for _, name in ipairs(names) do
    checks.utf8(name)
    if name:find "%z" or #name > MAX_NAME_BYTES then
      fail("a name has at most %d bytes and no zero byte, unlike %s", MAX_NAME_BYTES, show(name))
    end
    local bytes, write = npy.prepare(file, tensors[name])
    file:addMember(name .. ".npy", bytes)
    write()
  end
end

return npz
