---@meta
-- Type annotations for help.

---@class gpu
--- Prints the signature and description of a function, given itself or by name, or lists what a
--- module, tensor or layer offers. In `gpu repl` it is also `help`.
---@field help fun(topic?: any)
