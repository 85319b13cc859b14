---@meta gpu.native
-- Type annotations for the C library.

--- What the C library gives to the modules in this folder's parent.
---@class gpu.Native
---@field functions table becomes `gpu`
---@field internal table<string, any> not for users
---@field types table<string, table> each type's metatable, which holds its methods
local native = {}

return native
